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

/// By unit. The first starts from tokens.
std::vector<Index> input_bytes(const Workload& work) {
  std::vector<Index> bytes(work.model.unit_count(),
                           residual_bytes(work.model, work.largest.tokens));
  bytes.front() = 0;
  return bytes;
}

int first_trained_unit(const RankContext& rank) {
  int unit = 0;
  while (unit < rank.model.unit_count() && rank.groups_of(unit, Groups::trained).empty()) ++unit;
  return unit;
}

}  // namespace

WaveRunner::WaveRunner(RankContext& rank, WeightStore& weights,
                       std::optional<GradientStore>& gradients)
    : rank_(rank),
      weights_(weights),
      gradients_(gradients),
      first_trained_unit_(first_trained_unit(rank)),
      inputs_(rank, input_bytes(rank.work),
              rank.work.trains() ? std::optional(rank.placement.homes.activations) : std::nullopt),
      term_passes_(rank.work) {
  const Workload& work = rank.work;
  const Placement& placement = rank.placement;
  const Model& model = work.model;
  const auto allocate = [&](Index bytes) {
    return rank_.arena.allocate(Tier::device, "activations", bytes);
  };

  std::vector<Index> saved_bytes;
  Index scratch_bytes = 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    const MemoryNeed need = model.unit(unit).memory_need(work.largest, work.arithmetic());
    saved_bytes.push_back(need.saved);
    scratch_bytes = std::max(scratch_bytes, need.scratch);
  }
  scratch_ = allocate(scratch_bytes);
  const Extent terms =
      rank_.arena.allocate(Tier::device, "gradient terms", term_passes_.held_bytes(placement));
  held_terms_ = {terms.data(), terms.bytes};
  if (work.trains() && !placement.recompute) {
    saved_.emplace(rank_, saved_bytes, placement.homes.activations);
  } else {
    shared_saved_ = allocate(std::ranges::max(saved_bytes));
  }
  for (Index lane = 0; lane < placement.wave; ++lane) {
    lanes_.push_back({lane, allocate(model.staging_bytes(work.largest)),
                      allocate(work.largest.tokens * Index{sizeof(float)}),
                      allocate(work.trains() ? residual_bytes(model, work.largest.tokens) : 0)});
  }
  for (const auto& layer : model.layers) {
    const Index columns = layer->cache_columns();
    const Extent cache = rank_.arena.allocate(Tier::device, "key-value cache",
                                              work.cache_tokens * columns * size_of(work.dtype));
    caches_.push_back(cache.bytes == 0
                          ? Matrix{}
                          : Matrix::dense(cache.data(), work.dtype, work.cache_tokens, columns));
  }
}

Index WaveRunner::wave_count(std::span<const MicroBatch> batches) const {
  return ceil_div(std::ssize(batches), rank_.ranks * std::ssize(lanes_));
}

void WaveRunner::for_each_wave(std::span<const MicroBatch> batches,
                               const std::function<void(Wave, std::span<const Index>)>& visit) {
  const Communicator& world = rank_.machine().topology.world;
  const std::vector<Index> own = deal(batches, world.size())[world.rank()];
  // A rank that has run out of micro-batches still joins the collectives of every wave.
  std::span<const Index> waiting(own);
  for (Index number = 0; number < wave_count(batches); ++number) {
    const std::span wave = std::span(lanes_).first(std::min(lanes_.size(), waiting.size()));
    for (Lane& lane : wave) {
      lane.batch =
          rank_.model.stage(rank_.compute(), batches[waiting[lane.number]], lane.staging.carver());
    }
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

std::vector<double> WaveRunner::train(std::span<const MicroBatch> batches, float target_weight,
                                      const std::function<void()>& after_first_forward) {
  std::vector<double> losses(batches.size());
  bool is_first = true;
  for_each_wave(batches, [&](Wave wave, std::span<const Index> numbers) {
    forward(wave, Purpose::train);
    if (std::exchange(is_first, false)) after_first_forward();
    start_backward(wave, target_weight);
    backward(wave);
    for (const Lane& lane : wave) {
      losses[numbers[lane.number]] =
          sum_of_losses(rank_.machine().space, lane.losses.elements<float>(), lane.batch.targets);
      trained_tokens_ += lane.batch.size.tokens;
    }
  });
  return shared(std::move(losses));
}

std::vector<double> WaveRunner::evaluate(std::span<const MicroBatch> batches) {
  const Objective& objective = *rank_.model.objective;
  std::vector<Index> starts{0};
  for (const MicroBatch& batch : batches)
    starts.push_back(starts.back() + objective.score_count(batch));
  std::vector<double> scores(starts.back());
  for_each_wave(batches, [&](Wave wave, std::span<const Index> numbers) {
    forward(wave, Purpose::evaluate);
    const auto region = rank_.region("loss");
    const auto& weights = weights_.acquire(head_unit());
    for (const Lane& lane : computed(wave)) {
      const Pass pass = pass_of(lane, head_unit(), weights, no_gradients);
      std::ranges::copy(objective.score(head_pass(lane, pass)),
                        scores.begin() + starts[numbers[lane.number]]);
    }
  });
  return shared(std::move(scores));
}

WaveRunner::Wave WaveRunner::stage_alone(const MicroBatch* batch) {
  if (batch == nullptr) return {};
  Lane& lane = lanes_.front();
  lane.batch = rank_.model.stage(rank_.compute(), *batch, lane.staging.carver());
  return {&lane, 1};
}

std::vector<Reading> WaveRunner::probe(const MicroBatch* own, float target_weight,
                                       bool sums_gradients) {
  probe_.emplace(rank_, sums_gradients);
  const Wave wave = stage_alone(own);
  forward(wave, Purpose::train);
  start_backward(wave, target_weight);
  backward(wave);
  std::vector<Reading> readings = probe_.value().readings();
  probe_.reset();
  return readings;
}

std::vector<float> WaveRunner::infer(const MicroBatch* own) {
  const Wave wave = stage_alone(own);
  forward(wave, Purpose::infer);
  const auto& weights = weights_.acquire(head_unit());
  std::vector<float> all;
  for (const Lane& lane : computed(wave)) {
    const Matrix logits = rank_.model.head->logits(
        pass_of(lane, head_unit(), weights, no_gradients), input_of(head_unit(), lane));
    all.resize(logits.rows * logits.columns);
    for (Index row = 0; row < logits.rows; ++row) {
      const std::span of_row = std::span(all).subspan(row * logits.columns, logits.columns);
      download(rank_.machine().space, logits.floats(row), of_row);
    }
  }
  rank_.meet();
  return all;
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
        start_backward(wave, 1);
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

Pass WaveRunner::pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
                         const std::vector<Accumulator>& gradients) const {
  const Extent saved = saved_ ? saved_->of(unit, lane.number) : shared_saved_;
  return {rank_.compute(), lane.batch, weights, gradients, saved.carver(), scratch_.carver()};
}

Matrix WaveRunner::residual(const Extent& memory, const Lane& lane) const {
  return Matrix::dense(memory.data(), DType::fp32, lane.batch.size.tokens, rank_.model.hidden);
}

HeadPass WaveRunner::head_pass(const Lane& lane, const Pass& pass) const {
  return {*rank_.model.head, pass, input_of(head_unit(), lane), lane.losses.elements<float>()};
}

void WaveRunner::forward(Wave wave, Purpose purpose) {
  const bool trains = purpose == Purpose::train;
  if (trains) gradients_.value().prefetch(head_unit());
  for (int unit = 0; unit < head_unit(); ++unit) {
    const auto region = rank_.region("forward", unit);
    const auto& weights = weights_.acquire(unit);
    weights_.prefetch(unit + 1);
    inputs_.open(unit + 1);
    if (saved_) saved_->open(unit);
    for (const Lane& lane : computed(wave)) {
      Pass pass = pass_of(lane, unit, weights, no_gradients);
      if (purpose == Purpose::infer) pass.cache = caches_[unit];
      rank_.model.layers[unit]->forward(pass, input_of(unit, lane), input_of(unit + 1, lane));
      if (probe_) probe_->after_forward(unit, weights, input_of(unit + 1, lane));
    }
    if (trains) release_activations(wave, unit);
  }
}

void WaveRunner::release_activations(Wave wave, int unit) {
  std::vector<Index> outputs;
  std::vector<Index> saved;
  for (const Lane& lane : wave) {
    outputs.push_back(residual_bytes(rank_.model, lane.batch.size.tokens));
    saved.push_back(
        rank_.model.unit(unit).memory_need(lane.batch.size, rank_.work.arithmetic()).saved);
  }
  inputs_.release(unit + 1, outputs);
  if (saved_) saved_->release(unit, saved);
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

void WaveRunner::start_backward(Wave wave, float target_weight) {
  const auto region = rank_.region("loss");
  const int unit = head_unit();
  const auto& weights = weights_.acquire(unit);
  const auto& gradients = gradients_.value().open(unit);
  prefetch_backward(unit - 1);
  for_each_backward_pass(wave, unit, weights, gradients, [&](const Lane& lane, const Pass& pass) {
    if (probe_) probe_->before_backward(unit, gradients);
    rank_.model.objective->back_propagate(head_pass(lane, pass), target_weight,
                                          residual(lane.gradient, lane));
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
  inputs_.prefetch(unit);
  if (saved_) saved_->prefetch(unit);
}

void WaveRunner::backward(Wave wave) {
  for (int unit = head_unit() - 1; unit >= first_trained_unit_; --unit) {
    const auto region = rank_.region("backward", unit);
    const Layer& layer = *rank_.model.layers[unit];
    const auto& weights = layer.backward_needs_weights() ? weights_.acquire(unit) : no_weights;
    const auto& gradients = gradients_.value().open(unit);
    inputs_.acquire(unit);
    if (saved_) saved_->acquire(unit);
    prefetch_backward(unit - 1);
    for_each_backward_pass(wave, unit, weights, gradients, [&](const Lane& lane, const Pass& pass) {
      if (!saved_) layer.forward(pass, input_of(unit, lane), {});
      if (probe_) probe_->before_backward(unit, gradients);
      layer.backward(pass, input_of(unit, lane), residual(lane.gradient, lane));
      if (probe_) probe_->after_backward(unit, gradients);
    });
    gradients_.value().close(unit);
  }
}

}  // namespace lockstep
