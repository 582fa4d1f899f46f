#include "parallel/engine/wave_runner.hpp"

#include <algorithm>
#include <utility>

#include "parallel/engine/dealing.hpp"

namespace lockstep {
namespace {

const std::vector<Matrix> no_weights;
const std::vector<Accumulator> no_gradients;

Index residual_bytes(const Model& model, Index tokens) {
  return tokens * model.hidden * Index{sizeof(float)};
}

std::vector<Index> input_bytes(const Workload& work, const Stages& stages) {
  std::vector<Index> bytes(stages.count());
  for (int stage = 0; stage < stages.count(); ++stage)
    bytes[stage] = stages.input_planes(stage) * residual_bytes(work.model, work.largest.tokens);
  return bytes;
}

int first_trained_unit(const RankContext& rank) {
  int unit = 0;
  while (unit < rank.model.unit_count() && rank.groups_of(unit, Groups::trained).empty()) ++unit;
  return unit;
}

}  // namespace

WaveRunner::WaveRunner(RankContext& rank, WeightStore& weights,
                       std::optional<GradientStore>& gradients, const Extent& spare_scratch)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      first_trained_unit_(first_trained_unit(rank)),
      stages_(rank.model),
      inputs_(rank, input_bytes(rank.work, stages_),
              rank.work.trains() ? std::optional(rank.placement.homes.activations) : std::nullopt),
      saved_(rank, stages_),
      routings_(rank, stages_),
      caches_(rank),
      term_passes_(rank.work) {
  const Workload& work = rank.work;
  const Placement& placement = rank.placement;
  const Model& model = work.model;
  const auto allocate = [&](Index bytes) {
    return rank_.arena.allocate(Tier::device, "activations", bytes);
  };

  Index scratch_bytes = 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    const MemoryNeed need = model.unit(unit).memory_need(work.largest, work.arithmetic());
    scratch_bytes = std::max(scratch_bytes, need.scratch);
  }
  scratch_ = spare_scratch.bytes >= scratch_bytes ? spare_scratch : allocate(scratch_bytes);
  const Extent terms =
      rank_.arena.allocate(Tier::device, "gradient terms", term_passes_.held_bytes(placement));
  held_terms_ = {terms.data(), terms.bytes};

  const Index gradient_bytes = work.trains() ? std::ranges::max(input_bytes(work, stages_)) : 0;
  const Index shared_bytes = work.largest.tokens * model.shared_columns * Index{sizeof(float)};
  const Index loss_bytes =
      work.largest.tokens * model.objective->floats_per_target() * Index{sizeof(float)};
  for (Index lane = 0; lane < placement.wave; ++lane) {
    lanes_.push_back({lane, allocate(model.staging_bytes(work.largest)), allocate(loss_bytes),
                      allocate(gradient_bytes), allocate(shared_bytes),
                      allocate(work.trains() ? shared_bytes : 0)});
  }
  if (placement.expert_ranks > 1) exchange_.emplace(rank_);
}

Index WaveRunner::wave_count(std::span<const MicroBatch> batches) const {
  return ceil_div(std::ssize(batches), rank_.ranks * std::ssize(lanes_));
}

void WaveRunner::stage(Lane& lane, const MicroBatch& batch) {
  if (batch.size().tokens > rank_.work.largest.tokens)
    throw std::logic_error("a micro-batch is larger than was planned");
  lane.batch = rank_.model.stage(rank_.compute(), batch, lane.staging.carver());
  lane.on_host = &batch;
  routings_.begin(lane.number, lane.batch.size.tokens);
}

void WaveRunner::for_each_wave(std::span<const MicroBatch> batches,
                               const std::function<void(Wave, std::span<const Index>)>& visit) {
  const Communicator& world = rank_.machine().topology.world;
  const std::vector<Index> own = deal(batches, world.size())[world.rank()];
  // A rank that has run out of micro-batches still joins the collectives of every wave.
  std::span<const Index> waiting(own);
  for (Index number = 0; number < wave_count(batches); ++number) {
    const std::span wave = std::span(lanes_).first(std::min(lanes_.size(), waiting.size()));
    for (Lane& lane : wave) stage(lane, batches[waiting[lane.number]]);
    visit(wave, waiting.first(wave.size()));
    waiting = waiting.subspan(wave.size());
  }
}

std::vector<double> WaveRunner::shared(std::vector<double> values) {
  // A sum of bit patterns is exact.
  std::vector<std::int64_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), bits_as<std::int64_t, double>);
  rank_.meet();
  rank_.machine().topology.world.sum(bits);
  std::ranges::transform(bits, values.begin(), bits_as<double, std::int64_t>);
  return values;
}

TrainedBatches WaveRunner::train(std::span<const MicroBatch> batches, LossWeights loss_weights,
                                 const std::function<void()>& after_first_forward) {
  const bool routes = rank_.model.routing.has_value();
  const Objective& objective = *rank_.model.objective;
  std::vector<double> scores(batches.size() * objective.step_score_count());
  std::vector<double> balance_losses(routes ? batches.size() : 0);
  ExpertLoads loads = routings_.no_loads();
  bool is_first = true;
  for_each_wave(batches, [&](Wave wave, std::span<const Index> numbers) {
    consult_teacher(wave, objective);
    forward(wave, Purpose::train);
    if (std::exchange(is_first, false)) after_first_forward();
    start_backward(wave, loss_weights);
    backward(wave);
    for (const Lane& lane : wave) {
      const Pass pass = pass_of(lane, head_unit(), no_weights, no_gradients);
      std::ranges::copy(objective.step_scores(head_pass(lane, pass)),
                        scores.begin() + numbers[lane.number] * objective.step_score_count());
      trained_tokens_ += std::ssize(lane.on_host->tokens);
      if (routes) balance_losses[numbers[lane.number]] = balance_loss(routings_.of(lane.number));
      routings_.add_loads(lane.number, loads);
    }
  });
  TrainedBatches trained{shared(std::move(scores)), {}, std::move(loads)};
  if (!routes) return trained;
  trained.balance_losses = shared(std::move(balance_losses));
  rank_.machine().topology.world.sum(trained.loads.rows);
  return trained;
}

std::vector<double> WaveRunner::evaluate(std::span<const MicroBatch> batches,
                                         const Objective& objective) {
  std::vector<Index> starts{0};
  for (const MicroBatch& batch : batches)
    starts.push_back(starts.back() + objective.score_count(batch));
  std::vector<double> scores(starts.back());
  for_each_wave(batches, [&](Wave wave, std::span<const Index> numbers) {
    consult_teacher(wave, objective);
    forward(wave, Purpose::evaluate);
    const auto region = rank_.region("loss");
    const auto& weights = weights_.acquire(head_unit());
    for (const Lane& lane : computed(wave)) {
      at_head(lane, pass_of(lane, head_unit(), weights, no_gradients), [&](const HeadPass& at) {
        std::ranges::copy(objective.score(at), scores.begin() + starts[numbers[lane.number]]);
      });
    }
  });
  return shared(std::move(scores));
}

WaveRunner::Wave WaveRunner::stage_alone(const MicroBatch* batch) {
  if (batch == nullptr) return {};
  Lane& lane = lanes_.front();
  stage(lane, *batch);
  return {&lane, 1};
}

std::vector<Reading> WaveRunner::probe(const MicroBatch* own, LossWeights loss_weights,
                                       bool sums_gradients) {
  probe_.emplace(rank_, sums_gradients);
  const Wave wave = stage_alone(own);
  consult_teacher(wave, *rank_.model.objective);
  forward(wave, Purpose::train);
  start_backward(wave, loss_weights);
  backward(wave);
  std::vector<Reading> readings = probe_.value().readings();
  probe_.reset();
  return readings;
}

const std::vector<float>& WaveRunner::infer(const MicroBatch* own) {
  const Wave wave = stage_alone(own);
  forward(wave, Purpose::infer);
  const auto& weights = weights_.acquire(head_unit());
  if (computed(wave).empty()) logits_.clear();
  for (const Lane& lane : computed(wave)) {
    const Matrix logits = rank_.model.head->logits(
        pass_of(lane, head_unit(), weights, no_gradients), input_of(head_unit(), lane));
    logits_.resize(logits.rows * logits.columns);
    for (Index row = 0; row < logits.rows; ++row) {
      const std::span of_row = std::span(logits_).subspan(row * logits.columns, logits.columns);
      download(rank_.machine().space, logits.floats(row), of_row);
    }
  }
  return logits_;
}

std::vector<StepTraffic::Waves> WaveRunner::count_traffic(Index micro_batches, BatchSize size) {
  const bool trains = rank_.work.trains();
  std::vector<StepTraffic::Waves> all;
  const auto add_waves = [&](Index count, Index lanes) {
    const Wave wave = Wave(lanes_).first(lanes);
    StepTraffic::Waves& waves = all.emplace_back(StepTraffic::Waves{count, lanes});
    waves.forward =
        rank_.traffic_of([&] { forward(wave, trains ? Purpose::train : Purpose::evaluate); });
    waves.backward = rank_.traffic_of([&] {
      if (trains) {
        start_backward(wave, {});
        backward(wave);
      } else {
        weights_.acquire(head_unit());
      }
    });
  };

  for (Lane& lane : lanes_) lane.batch.size = size;
  const Index width = std::ssize(lanes_);
  const Index waves = ceil_div(micro_batches, width);
  // All waves between the first and the last move the same, so one stands for them.
  if (trains) gradients_.value().begin_step({}, std::min<Index>(waves, 3));
  if (waves > 1) add_waves(1, width);
  if (waves > 2) add_waves(waves - 2, width);
  add_waves(1, micro_batches - (waves - 1) * width);
  return all;
}

Compute WaveRunner::compute_for(const DeviceBatch& batch) const {
  Compute compute = rank_.compute();
  compute.has_lone_rows = purpose_ == Purpose::infer && rank_.model.generates_lone_rows(batch);
  return compute;
}

Pass WaveRunner::pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
                         const std::vector<Accumulator>& gradients) {
  const int stage = stages_.of(unit);
  Pass pass{compute_for(lane.batch), lane.batch, weights, gradients, {}, scratch_.carver()};
  // With no backward pass to come, all lanes use the first, which fits any micro-batch.
  saved_.lend(stage, purpose_ == Purpose::train ? lane.number : 0, pass);
  const Index columns = rank_.model.shared_columns;
  pass.shared = Matrix::dense(lane.shared.data(), DType::fp32, lane.batch.size.tokens, columns);
  pass.shared_gradient =
      Matrix::dense(lane.shared_gradient.data(), DType::fp32, pass.shared.rows, columns);
  pass.routing = routings_.of(stage, lane.number);
  return pass;
}

Matrix WaveRunner::stream(const Extent& memory, const Lane& lane, Index planes) const {
  return Matrix::dense(memory.data(), DType::fp32, planes * lane.batch.size.tokens,
                       rank_.model.hidden);
}

Matrix WaveRunner::gradient_of(int unit, const Lane& lane) const {
  const int stage = stages_.of(unit);
  const Index of_input = stages_.starts_at(unit) ? stages_.input_planes(stage) : 0;
  return stream(lane.gradient, lane, std::max(of_input, stages_.input_planes(stage + 1)));
}

HeadPass WaveRunner::head_pass(const Lane& lane, const Pass& pass) const {
  return {*rank_.model.head, pass, input_of(head_unit(), lane), lane.losses.elements<float>(),
          *lane.on_host};
}

void WaveRunner::consult_teacher(Wave wave, const Objective& objective) {
  teachers_head_ = nullptr;
  if (!objective.needs_teacher()) return;
  WaveRunner& teacher = *teacher_;
  for (const Lane& lane : wave) teacher.stage(teacher.lanes_[lane.number], *lane.on_host);
  teacher.forward(Wave(teacher.lanes_).first(wave.size()), Purpose::evaluate);
  teachers_head_ = &teacher.weights_.acquire(teacher.head_unit());
}

void WaveRunner::at_head(const Lane& lane, const Pass& pass,
                         const std::function<void(const HeadPass&)>& use) {
  HeadPass at = head_pass(lane, pass);
  if (teachers_head_ == nullptr) return use(at);
  const Lane& other = teacher_->lanes_[lane.number];
  const HeadPass of_teacher = teacher_->head_pass(
      other, teacher_->pass_of(other, teacher_->head_unit(), *teachers_head_, no_gradients));
  at.teacher = &of_teacher;
  use(at);
}

void WaveRunner::forward(Wave wave, Purpose purpose) {
  purpose_ = purpose;
  const bool trains = purpose == Purpose::train;
  if (trains) gradients_.value().prefetch(head_unit());
  for (int unit = 0; unit < head_unit(); ++unit) {
    const auto region = rank_.region("forward", unit);
    const auto& weights = weights_.acquire(unit);
    weights_.prefetch(unit + 1);
    if (stages_.starts_at(unit)) open_activations(stages_.of(unit));
    const bool has_run = exchange_rows(wave, unit, weights, no_gradients);
    for (const Lane& lane : computed(wave)) {
      Pass pass = pass_of(lane, unit, weights, no_gradients);
      if (purpose == Purpose::infer) caches_.lend(unit, pass);
      if (!has_run)
        rank_.model.layers[unit]->forward(pass, input_of(unit, lane), output_of(unit, lane));
      if (probe_) probe_->after_forward(unit, weights, output_of(unit, lane));
    }
    if (trains && stages_.starts_at(unit + 1)) release_activations(wave, stages_.of(unit));
  }
}

bool WaveRunner::exchange_rows(Wave wave, int unit, const std::vector<Matrix>& weights,
                               const std::vector<Accumulator>& gradients) {
  const auto* slice = dynamic_cast<const ExpertSlice*>(rank_.model.layers[unit].get());
  if (!exchange_ || slice == nullptr) return false;
  const bool is_backward = !gradients.empty();
  if (rank_.arena.is_dry()) {
    exchange_->count(*slice, is_backward, std::ssize(wave), wave.front().batch.size.tokens);
    return true;
  }
  std::vector<ExpertExchange::Visitor> visitors;
  for (const Lane& lane : computed(wave)) {
    visitors.push_back({pass_of(lane, unit, weights, gradients),
                        is_backward ? gradient_of(unit, lane) : output_of(unit, lane)});
  }
  const DeviceBatch no_batch;
  const Pass host{compute_for(no_batch), no_batch, weights, gradients, {}, scratch_.carver()};
  exchange_->run(*slice, is_backward, rank_.computes() ? &host : nullptr, visitors);
  return true;
}

void WaveRunner::open_activations(int stage) {
  inputs_.open(stage + 1);
  routings_.memory().open(stage);
  if (saved_.store() != nullptr) saved_.store()->open(stage);
}

void WaveRunner::release_activations(Wave wave, int stage) {
  std::vector<Index> outputs;
  std::vector<Index> routed;
  std::vector<Index> saved;
  for (const Lane& lane : wave) {
    const BatchSize size = lane.batch.size;
    outputs.push_back(stages_.input_planes(stage + 1) * residual_bytes(rank_.model, size.tokens));
    routed.push_back(routings_.bytes_of(stage, size.tokens));
    saved.push_back(saved_.bytes_of(stage, size));
  }
  inputs_.release(stage + 1, outputs);
  routings_.memory().release(stage, routed);
  if (saved_.store() != nullptr) saved_.store()->release(stage, saved);
}

void WaveRunner::for_each_backward_pass(
    Wave wave, int unit, const std::vector<Matrix>& weights,
    const std::vector<Accumulator>& gradients,
    const std::function<void(const Lane&, const Pass&)>& visit) {
  const Index most = term_passes_.micro_batches(unit, rank_.placement);
  for (Wave rest = computed(wave); !rest.empty();) {
    const Index count = std::min(most, std::ssize(rest));
    held_terms_.add_together(rank_.compute(), count, [&](Index lane) {
      Pass pass = pass_of(rest[lane], unit, weights, gradients);
      pass.held_terms = &held_terms_;
      visit(rest[lane], pass);
    });
    rest = rest.subspan(count);
  }
}

void WaveRunner::start_backward(Wave wave, LossWeights loss_weights) {
  const auto region = rank_.region("loss");
  const int unit = head_unit();
  const auto& weights = weights_.acquire(unit);
  const auto& gradients = gradients_.value().open(unit);
  prefetch_backward(unit - 1);
  for_each_backward_pass(wave, unit, weights, gradients, [&](const Lane& lane, const Pass& pass) {
    if (probe_) probe_->before_backward(unit, gradients);
    at_head(lane, pass, [&](const HeadPass& at) {
      rank_.model.objective->back_propagate(at, loss_weights.of_target,
                                            stream(lane.gradient, lane, 1));
    });
    if (pass.shared.columns > 0)
      fill_zeros(pass.space, pass.shared_gradient.floats(), pass.shared.rows * pass.shared.columns);
    if (rank_.model.routing) weigh_balance(routings_.of(lane.number), loss_weights.of_balance);
    if (!probe_) return;
    probe_->after_forward(unit, weights,
                          Matrix::dense(lane.losses.data(), DType::fp32, 1, lane.batch.targets));
    probe_->after_backward(unit, gradients);
  });
  gradients_.value().close(unit);
}

void WaveRunner::prefetch_backward(int unit) {
  if (unit < first_trained_unit_) return;
  if (rank_.model.layers[unit]->backward_needs_weights()) weights_.prefetch(unit);
  gradients_.value().prefetch(unit);
  const int stage = stages_.of(unit);
  inputs_.prefetch(stage);
  routings_.memory().prefetch(stage);
  if (saved_.store() != nullptr) saved_.store()->prefetch(stage);
}

void WaveRunner::backward(Wave wave) {
  for (int unit = head_unit() - 1; unit >= first_trained_unit_; --unit) {
    const auto region = rank_.region("backward", unit);
    const Layer& layer = *rank_.model.layers[unit];
    const auto& weights = layer.backward_needs_weights() ? weights_.acquire(unit) : no_weights;
    const auto& gradients = gradients_.value().open(unit);
    const int stage = stages_.of(unit);
    inputs_.acquire(stage);
    routings_.memory().acquire(stage);
    if (saved_.store() != nullptr) saved_.store()->acquire(stage);
    prefetch_backward(unit - 1);
    const Wave at_home = exchange_rows(wave, unit, weights, gradients) ? Wave() : wave;
    for_each_backward_pass(at_home, unit, weights, gradients,
                           [&](const Lane& lane, const Pass& pass) {
                             if (saved_.store() == nullptr)
                               layer.forward(pass, input_of(unit, lane), {});
                             if (probe_) probe_->before_backward(unit, gradients);
                             layer.backward(pass, input_of(unit, lane), gradient_of(unit, lane));
                             if (probe_) probe_->after_backward(unit, gradients);
                           });
    gradients_.value().close(unit);
  }
}

}  // namespace lockstep
