#include "parallel/engine/wave_runner.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "parallel/engine/dealing.hpp"

namespace lockstep {
namespace {

const std::vector<Matrix> no_weights;
const std::vector<Accumulator> no_gradients;

int first_trained_unit(const RankContext& rank) {
  int unit = 0;
  while (unit < rank.model.unit_count() && rank.groups_of(unit, Groups::trained).empty()) ++unit;
  return unit;
}

Index tokens_in(std::span<const Lane> lanes) {
  Index tokens = 0;
  for (const Lane& lane : lanes) tokens += lane.batch.size.tokens;
  return tokens;
}

}  // namespace

WaveRunner::WaveRunner(RankContext& rank, WeightStore& weights,
                       std::optional<GradientStore>& gradients, const Extent& spare_scratch)
    : WaveRunner(rank, weights, gradients, WaveShape::of(rank.work, rank.placement),
                 spare_scratch) {
  if (!memory_.shape.chunking.cuts() || rank.work.cache_sequences == 0) return;
  uncut_.reset(
      new WaveRunner(rank, weights, gradients, WaveShape::for_generating(rank.work), scratch()));
}

WaveRunner::WaveRunner(RankContext& rank, WeightStore& weights,
                       std::optional<GradientStore>& gradients, const WaveShape& shape,
                       const Extent& spare_scratch)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      first_trained_unit_(first_trained_unit(rank)),
      memory_(rank, shape, spare_scratch),
      term_passes_(rank.work) {
  if (!shape.chunking.cuts() || rank.work.cache_sequences == 0) caches_.emplace(rank);
  const Extent terms = rank.arena.allocate(
      Tier::device, "gradient terms", shape.trains ? term_passes_.held_bytes(rank.placement) : 0);
  held_terms_ = {terms.data(), terms.bytes};
  if (rank.placement.expert_ranks > 1) exchange_.emplace(rank, memory_.shape);
}

Index WaveRunner::wave_count(std::span<const MicroBatch> batches) const {
  return ceil_div(std::ssize(batches), rank_.row_groups() * memory_.shape.micro_batches);
}

void WaveRunner::for_each_wave(std::span<const MicroBatch> batches,
                               const std::function<void(Wave, std::span<const Index>)>& visit) {
  const std::vector<Index> own =
      deal(batches, rank_.row_groups())[rank_.machine().topology.row_group];
  // A rank that has run out of micro-batches still joins the collectives of every wave.
  std::span<const Index> waiting(own);
  for (Index number = 0; number < wave_count(batches); ++number) {
    const std::span numbers =
        waiting.first(std::min(memory_.shape.micro_batches, std::ssize(waiting)));
    std::vector<const MicroBatch*> of_wave;
    for (const Index each : numbers) of_wave.push_back(&batches[each]);
    visit(memory_.stage(of_wave), numbers);
    waiting = waiting.subspan(numbers.size());
  }
}

std::vector<double> WaveRunner::shared(std::vector<double> values) {
  // A sum of bit patterns is exact.
  std::vector<std::int64_t> bits(values.size());
  if (rank_.row_rank() == 0)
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
  ExpertLoads loads = memory_.routings().no_loads();
  bool is_first = true;
  for_each_wave(batches, [&](Wave wave, std::span<const Index> numbers) {
    consult_teacher(wave, objective);
    forward(wave, Purpose::train);
    if (std::exchange(is_first, false)) after_first_forward();
    start_backward(wave, loss_weights);
    backward(wave);
    at_head(wave, {head_unit(), no_weights, no_gradients},
            [&](const StagedBatch& staged, const HeadPass& at) {
              const Index number = numbers[staged.place];
              std::ranges::copy(objective.step_scores(at),
                                scores.begin() + number * objective.step_score_count());
              if (routes) balance_losses[number] = balance_losses_[staged.place];
              // Shared prefixes count in full.
              trained_tokens_ +=
                  std::ssize(at.batch.tokens) * tokens_in(staged.lanes) / at.staged.size.tokens;
            });
    for (const Lane& lane : wave.lanes) memory_.routings().add_loads(lane.number, loads);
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
    at_head(wave, {head_unit(), weights_.acquire(head_unit()), no_gradients},
            [&](const StagedBatch& staged, const HeadPass& at) {
              std::ranges::copy(objective.score(at),
                                scores.begin() + starts[numbers[staged.place]]);
            });
  });
  return shared(std::move(scores));
}

Wave WaveRunner::stage_alone(const MicroBatch* batch) {
  return batch == nullptr ? Wave{} : memory_.stage({&batch, 1});
}

std::vector<Reading> WaveRunner::probe(const MicroBatch* own, LossWeights loss_weights,
                                       bool sums_gradients) {
  if (own != nullptr) probe_.emplace(rank_, sums_gradients);
  const Wave wave = stage_alone(own);
  consult_teacher(wave, *rank_.model.objective);
  forward(wave, Purpose::train);
  start_backward(wave, loss_weights);
  backward(wave);
  std::vector<Reading> readings = probe_ ? probe_->readings() : std::vector<Reading>();
  probe_.reset();
  return readings;
}

std::span<const float> WaveRunner::infer(const MicroBatch* own) {
  if (uncut_) return uncut_->infer(own);
  const Wave wave = stage_alone(own);
  forward(wave, Purpose::infer);
  const UnitAtWork head{head_unit(), weights_.acquire(head_unit()), no_gradients};
  if (computed(wave).empty()) return {};
  const Lane& lane = computed(wave).front();
  return logits_.take(
      rank_.machine().space,
      rank_.model.head->logits(pass_of(lane, head), memory_.input_of(head.number, lane)));
}

std::vector<StepTraffic::Waves> WaveRunner::count_traffic(Index micro_batches, BatchSize size) {
  const bool trains = rank_.work.trains();
  std::vector<StepTraffic::Waves> all;
  const auto add_waves = [&](Index count, Index in_each) {
    const Wave wave = memory_.pretend(in_each, size);
    StepTraffic::Waves& waves = all.emplace_back(StepTraffic::Waves{count, in_each});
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

  const Index width = memory_.shape.micro_batches;
  const Index waves = ceil_div(micro_batches, width);
  // All waves between the first and the last move the same, so one stands for them.
  if (trains) gradients_.value().begin_step({}, std::min<Index>(waves, 3));
  if (waves > 1) add_waves(1, width);
  if (waves > 2) add_waves(waves - 2, width);
  add_waves(1, micro_batches - (waves - 1) * width);
  return all;
}

Compute WaveRunner::compute_for(const DeviceBatch& batch) const {
  return {memory_.shape.arithmetic, rank_.machine().space, rank_.machine().kernels,
          purpose_ == Purpose::infer && rank_.model.generates_lone_rows(batch)};
}

Pass WaveRunner::pass_of(const DeviceBatch& batch, const UnitAtWork& unit) const {
  return {compute_for(batch), batch, unit.weights, unit.gradients, {}, scratch().carver()};
}

Pass WaveRunner::pass_of(const Lane& lane, const UnitAtWork& unit) {
  Pass pass = pass_of(lane.batch, unit);
  memory_.lend(lane, unit.number, purpose_ == Purpose::train, pass);
  if (purpose_ == Purpose::infer && unit.number != head_unit()) caches().lend(unit.number, pass);
  return pass;
}

void WaveRunner::forward(Wave wave, Purpose purpose) {
  purpose_ = purpose;
  const bool trains = purpose == Purpose::train;
  const Stages& stages = memory_.stages;
  if (trains) gradients_.value().prefetch(head_unit());
  for (int number = 0; number < head_unit(); ++number) {
    const auto region = rank_.region("forward", number);
    const UnitAtWork unit{number, weights_.acquire(number), no_gradients};
    weights_.prefetch(number + 1);
    if (stages.starts_at(number)) memory_.open(stages.of(number));
    forward_unit(wave, unit);
    if (probe_) probe_outputs(wave, unit);
    if (trains && stages.starts_at(number + 1)) memory_.release(wave, stages.of(number));
  }
}

void WaveRunner::forward_unit(Wave wave, const UnitAtWork& unit) {
  if (exchange_rows(wave, unit, false) || pass_in_halves(wave, unit, false)) return;
  for (const Lane& lane : computed(wave)) {
    layer_of(unit).forward(pass_of(lane, unit), memory_.input_of(unit.number, lane),
                           memory_.output_of(unit.number, lane));
  }
}

void WaveRunner::probe_outputs(Wave wave, const UnitAtWork& unit) {
  std::vector<Probe::Part> parts;
  for (const Lane& lane : wave.lanes) {
    const Matrix output = memory_.output_of(unit.number, lane);
    const Index planes = output.rows / lane.batch.size.tokens;
    parts.push_back({output, lane.batch.first_token * planes * output.columns});
  }
  probe_.value().after_forward(unit.number, unit.weights, parts);
}

void WaveRunner::prefetch_backward(int unit) {
  if (unit < first_trained_unit_) return;
  if (rank_.model.layers[unit]->backward_needs_weights()) weights_.prefetch(unit);
  gradients_.value().prefetch(unit);
  memory_.prefetch(memory_.stages.of(unit));
}

void WaveRunner::backward(Wave wave) {
  for (int number = head_unit() - 1; number >= first_trained_unit_; --number) {
    const auto region = rank_.region("backward", number);
    const bool needs_weights = rank_.model.layers[number]->backward_needs_weights();
    const UnitAtWork unit{number, needs_weights ? weights_.acquire(number) : no_weights,
                          gradients_.value().open(number)};
    memory_.acquire(memory_.stages.of(number));
    prefetch_backward(number - 1);
    if (probe_) probe_->before_backward(number, unit.gradients);
    backward_unit(wave, unit);
    if (probe_) probe_->after_backward(number, unit.gradients);
    gradients_.value().close(number);
  }
}

void WaveRunner::backward_unit(Wave wave, const UnitAtWork& unit) {
  if (exchange_rows(wave, unit, true) || pass_in_halves(wave, unit, true)) return;
  const std::span<const Lane> lanes = computed(wave);
  for (const Lane& lane : lanes) {
    if (!memory_.keeps_saved())
      layer_of(unit).forward(pass_of(lane, unit), memory_.input_of(unit.number, lane), {});
    back_propagate(unit, lane, lane.number, std::ssize(lanes));
  }
}

void WaveRunner::back_propagate(const UnitAtWork& unit, const Lane& lane, Index place, Index lanes,
                                const ChunkHalf* half) {
  Pass pass = pass_of(lane, unit);
  pass.held_terms = &held_terms_;
  pass.half = half;
  const Index most = term_passes_.lanes_together(unit.number, rank_.placement);
  held_terms_.add_in_turn(pass, HeldTerms::Turn::of(place, lanes, most), [&] {
    layer_of(unit).backward(pass, memory_.input_of(unit.number, lane),
                            memory_.gradient_of(unit.number, lane));
  });
}

bool WaveRunner::pass_in_halves(Wave wave, const UnitAtWork& unit, bool is_backward) {
  const ChunkedBlocks* blocks = memory_.chunked_blocks();
  if (blocks == nullptr || layer_of(unit).mixer() == nullptr) return false;
  if (rank_.arena.is_dry()) {
    blocks->count(memory_.stages.of(unit.number), is_backward, std::ssize(wave.batches),
                  wave.batches.front().batch.size.tokens);
    return true;
  }
  for (const StagedBatch& staged : wave.batches) {
    const auto forward_half = [&](Index round, const ChunkHalf& half) {
      const Lane& lane = staged.lanes[round];
      Pass pass = pass_of(lane, unit);
      pass.half = &half;
      layer_of(unit).forward(pass, memory_.input_of(unit.number, lane),
                             is_backward ? Matrix{} : memory_.output_of(unit.number, lane));
    };
    const auto backward_half = [&](Index round, const ChunkHalf& half) {
      back_propagate(unit, staged.lanes[round], round, std::ssize(staged.lanes), &half);
    };
    const Pass whole = pass_of(staged.batch, unit);
    const ChunkedBlocks::Visit visit{
        memory_.stages.of(unit.number),
        purpose_ == Purpose::train ? std::optional(staged.place) : std::nullopt,
        staged.batch.size.tokens,
        whole,
        forward_half,
        backward_half};
    is_backward ? blocks->backward(visit) : blocks->forward(visit);
  }
  return true;
}

bool WaveRunner::exchange_rows(Wave wave, const UnitAtWork& unit, bool is_backward) {
  const auto* slice = dynamic_cast<const ExpertSlice*>(&layer_of(unit));
  if (!exchange_ || slice == nullptr) return false;
  if (rank_.arena.is_dry()) {
    exchange_->count(*slice, is_backward, std::ssize(wave.lanes), tokens_in(wave.lanes));
    return true;
  }
  std::vector<ExpertExchange::Visitor> visitors;
  for (const Lane& lane : computed(wave)) {
    visitors.push_back({pass_of(lane, unit), is_backward ? memory_.gradient_of(unit.number, lane)
                                                         : memory_.output_of(unit.number, lane)});
  }
  const DeviceBatch no_batch;
  const Pass host = pass_of(no_batch, unit);
  exchange_->run(*slice, is_backward, rank_.computes() ? &host : nullptr, visitors);
  return true;
}

void WaveRunner::consult_teacher(Wave wave, const Objective& objective) {
  teachers_head_ = nullptr;
  if (!objective.needs_teacher()) return;
  std::vector<const MicroBatch*> batches;
  for (const StagedBatch& staged : wave.batches) batches.push_back(staged.on_host);
  teachers_wave_ = teacher_->memory_.stage(batches);
  teacher_->forward(teachers_wave_, Purpose::evaluate);
  teachers_head_ = &teacher_->weights_.acquire(teacher_->head_unit());
}

HeadPass WaveRunner::head_pass(Wave wave, const StagedBatch& staged, const UnitAtWork& head) {
  HeadPass at{*rank_.model.head, compute_for(staged.batch), staged.batch, *staged.on_host,
              staged.losses.elements<float>()};
  const Index most = term_passes_.lanes_together(head.number, rank_.placement);
  for (const Lane& lane : staged.lanes) {
    at.chunks.push_back({pass_of(lane, head), memory_.input_of(head.number, lane),
                         memory_.gradient_of(head.number, lane),
                         HeldTerms::Turn::of(lane.number, std::ssize(wave.lanes), most)});
    at.chunks.back().pass.held_terms = head.gradients.empty() ? nullptr : &held_terms_;
  }
  at.chunk_count = memory_.shape.chunking.chunks(staged.batch.size.tokens);
  if (rank_.placement.row_ranks > 1)
    at.sum_over_owners = std::bind_front(&RankContext::sum_in_row, &rank_);
  return at;
}

// An objective may need its row ranks, so it runs even after a fault, on whatever memory holds.
void WaveRunner::at_head(Wave wave, const UnitAtWork& head,
                         const std::function<void(const StagedBatch&, const HeadPass&)>& use) {
  if (rank_.arena.is_dry()) return;
  for (const StagedBatch& staged : wave.batches) {
    HeadPass at = head_pass(wave, staged, head);
    std::optional<HeadPass> of_teacher;
    if (teachers_head_ != nullptr) {
      at.teacher = &of_teacher.emplace(
          teacher_->head_pass(teachers_wave_, teachers_wave_.batches[staged.place],
                              {teacher_->head_unit(), *teachers_head_, no_gradients}));
    }
    use(staged, at);
  }
}

void WaveRunner::start_backward(Wave wave, LossWeights loss_weights) {
  const auto region = rank_.region("loss");
  const int number = head_unit();
  const UnitAtWork head{number, weights_.acquire(number), gradients_.value().open(number)};
  prefetch_backward(number - 1);
  if (probe_) probe_->before_backward(number, head.gradients);
  balance_losses_.clear();
  at_head(wave, head, [&](const StagedBatch& staged, const HeadPass& at) {
    rank_.model.objective->apply(at, loss_weights.of_target);
    for (const HeadPass::Chunk& chunk : at.chunks) {
      const Matrix& shared = chunk.pass.shared_gradient;
      fill_zeros(at.compute.space, shared.floats(), shared.rows * shared.columns);
    }
    if (rank_.model.routing)
      balance_losses_.push_back(weigh_balance(staged, at, loss_weights.of_balance));
    if (!probe_) return;
    const Probe::Part losses{Matrix::dense(at.losses, DType::fp32, 1, at.staged.targets)};
    probe_->after_forward(number, head.weights, {&losses, 1});
    probe_->after_backward(number, head.gradients);
  });
  gradients_.value().close(number);
}

double WaveRunner::weigh_balance(const StagedBatch& staged, const HeadPass& at, double weight) {
  RoutingStore& routings = memory_.routings();
  std::vector<std::int64_t> choices(rank_.model.routing.value().experts);
  for (const Lane& lane : staged.lanes) BalanceLoss::count(routings.of(lane.number), choices);
  rank_.sum_in_row(choices);
  const BalanceLoss loss(choices, std::ssize(routings.of(0)) * staged.batch.size.tokens);
  std::vector<double> by_chunk(at.chunk_count);
  for (Index chunk = rank_.row_rank(); const Lane& lane : staged.lanes) {
    loss.weigh(routings.of(lane.number), weight);
    by_chunk[chunk] = loss.of(routings.of(lane.number));
    chunk += rank_.placement.row_ranks;
  }
  at.share(by_chunk);
  return std::accumulate(by_chunk.begin(), by_chunk.end(), 0.0);
}

}  // namespace lockstep
