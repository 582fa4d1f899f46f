#include "parallel/engine/engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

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

Index targets_in(std::span<const MicroBatch> batches) {
  Index count = 0;
  for (const MicroBatch& batch : batches) count += batch.targets();
  return count;
}

int first_trained_unit(const RankContext& rank) {
  int unit = 0;
  while (unit < rank.model.unit_count() && rank.groups_of(unit, Groups::trained).empty()) ++unit;
  return unit;
}

}  // namespace

Engine::Engine(const Workload& work, const Placement& placement, int ranks, const Machine* machine)
    : rank_(work, placement, ranks, machine),
      first_trained_unit_(first_trained_unit(rank_)),
      weights_(rank_),
      inputs_(rank_, input_bytes(work),
              work.adamw ? std::optional(placement.homes.activations) : std::nullopt) {
  const Model& model = work.model;
  const auto allocate = [&](Index bytes) {
    return rank_.arena.allocate(Tier::device, "activations", bytes);
  };
  if (work.adamw) {
    Optimizer& optimizer = optimizer_.emplace(rank_, weights_, gradients_.emplace(rank_));
    transfer_.emplace(rank_, weights_, optimizer);
  }

  std::vector<Index> saved_bytes;
  Index scratch_bytes = 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    const MemoryNeed need = model.unit(unit).memory_need(work.largest, work.arithmetic());
    saved_bytes.push_back(need.saved);
    scratch_bytes = std::max(scratch_bytes, need.scratch);
  }
  scratch_ = allocate(scratch_bytes);
  if (work.adamw && !placement.recompute) {
    saved_.emplace(rank_, saved_bytes, placement.homes.activations);
  } else {
    shared_saved_ = allocate(std::ranges::max(saved_bytes));
  }
  for (Index lane = 0; lane < placement.wave; ++lane) {
    lanes_.push_back({lane, allocate(model.staging_bytes(work.largest)),
                      allocate(work.largest.tokens * Index{sizeof(float)}),
                      allocate(work.adamw ? residual_bytes(model, work.largest.tokens) : 0)});
  }
  for (const auto& layer : model.layers) {
    const Index columns = layer->cache_columns();
    const Extent cache = rank_.arena.allocate(Tier::device, "key-value cache",
                                              work.cache_tokens * columns * size_of(work.dtype));
    caches_.push_back(cache.bytes == 0
                          ? Matrix{}
                          : Matrix::dense(cache.data(), work.dtype, work.cache_tokens, columns));
  }
  rank_.arena.seal(machine == nullptr ? "" : machine->offload_folder);
}

std::string Engine::describe_disk() {
  const DiskFile* file = rank_.arena.disk();
  if (file == nullptr) return "";
  return fmt::format("{} I/O through {}", file->is_direct() ? "direct" : "buffered",
                     DiskQueue::kernel_has_io_uring() ? "io_uring" : "plain calls");
}

void Engine::load(const TensorSource& source) {
  rank_.machine().topology.world.together([&] { loaded_digest_ = weights_.load(source); });
  publish_weights(Groups::all);
}

void Engine::load_frozen(const TensorSource& source) {
  rank_.machine().topology.world.together([&] { weights_.load(source, Groups::frozen); });
  publish_weights(Groups::frozen);
}

void Engine::restore(const StateSource& source, Index updates, std::uint64_t digest) {
  rank_.machine().topology.world.together([&] { transfer_.value().restore(source); });
  optimizer_.value().set_updates(updates);
  loaded_digest_ = rank_.shard() == 0 ? digest : 0;
  publish_weights(Groups::trained);
}

void Engine::publish_weights(Groups which) {
  for (const GroupId group : rank_.groups(which)) weights_.publish(group, {});
  rank_.meet();
}

StepResult Engine::train_step(std::span<const MicroBatch> batches, const StepSettings& settings,
                              const std::function<void()>& after_previous,
                              const std::function<void()>& before_update) {
  const auto complete_previous = [&] {
    if (!updates_in_background()) return;
    optimizer_.value().finish_update();
    rank_.meet();
    after_previous();
  };
  if (batches.empty()) {
    complete_previous();
    rank_.meet();
    before_update();
    return {.loss = NAN};
  }

  StepResult result{.targets = targets_in(batches)};
  const auto targets = static_cast<double>(result.targets);

  const double loss_scale = settings.loss_scale.value_or(1);
  const auto target_weight = static_cast<float>(loss_scale / targets);
  GradientStore& gradients = gradients_.value();
  gradients.begin_step(batches, wave_count(batches), loss_scale);
  const std::vector<double>& losses = result.summed_losses =
      run_waves(batches, target_weight, complete_previous);
  result.loss = std::accumulate(losses.begin(), losses.end(), 0.0) / targets;
  GradientStore::Outcome sums = gradients.finish_step();
  if (sums.fits_coarser_units) {
    gradients.repeat_in_coarser_units();
    run_waves(batches, target_weight, [] {});
    sums = gradients.finish_step();
  }

  if (!std::isfinite(result.loss)) {
    result.overflow = "the loss is not finite";
  } else if (sums.rejected) {
    const bool clips = rank_.work.adamw.value().clip_norm > 0;
    result.overflow =
        fmt::format("the gradient of {} is not finite{}", rank_.model.tensors[*sums.rejected].name,
                    clips ? "" : ", or too large to square with --clip-norm 0");
  }
  result.gradient_norm = result.overflow ? NAN : sums.norm;
  result.was_spike = result.gradient_norm > settings.spike_norm;
  if (result.overflow || result.was_spike) {
    gradients.discard_step();
    before_update();
    return result;
  }
  rank_.wait(transfer_.value().copied(), Awaited::checkpoint);
  before_update();
  optimizer_.value().start_update(settings.rate, sums.norm, settings.clip_factor);
  loaded_digest_.reset();
  return result;
}

std::uint64_t Engine::digest() {
  auto sum = static_cast<std::int64_t>(loaded_digest_ ? *loaded_digest_
                                                      : optimizer_.value().finish_update());
  rank_.meet();
  rank_.machine().topology.shard.sum({&sum, 1});
  return static_cast<std::uint64_t>(sum);
}

bool Engine::masters_are_intact() {
  // A checkpoint gives only the sum of all ranks' parts.
  if (loaded_digest_) return true;
  const std::vector<std::uint64_t> hashes = master_hashes();
  return std::reduce(hashes.begin(), hashes.end()) == optimizer_.value().finish_update();
}

Engine::Wave Engine::stage_alone(const MicroBatch* batch) {
  if (batch == nullptr) return {};
  Lane& lane = lanes_.front();
  lane.batch = rank_.model.stage(rank_.compute(), *batch, lane.staging.carver());
  return {&lane, 1};
}

std::vector<Reading> Engine::probe(std::span<const MicroBatch> step, const MicroBatch* own,
                                   double loss_scale, bool sums_gradients) {
  probe_.emplace(rank_, sums_gradients);
  gradients_.value().begin_step(step, 1, loss_scale);
  const Wave wave = stage_alone(own);
  forward(wave, Purpose::train);
  score(wave, static_cast<float>(loss_scale / static_cast<double>(targets_in(step))));
  backward(wave);
  gradients_.value().finish_step();
  gradients_.value().discard_step();
  std::vector<Reading> readings = probe_.value().readings();
  probe_.reset();
  return readings;
}

std::vector<double> Engine::evaluate(std::span<const MicroBatch> batches) {
  return run_waves(batches, std::nullopt, [] {});
}

std::vector<float> Engine::infer(const MicroBatch* batch) {
  const Wave wave = stage_alone(batch);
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

Index Engine::wave_count(std::span<const MicroBatch> batches) const {
  return ceil_div(std::ssize(batches), rank_.ranks * std::ssize(lanes_));
}

std::vector<double> Engine::run_waves(std::span<const MicroBatch> batches,
                                      std::optional<float> loss_scale,
                                      const std::function<void()>& after_first_forward) {
  const Communicator& world = rank_.machine().topology.world;
  const std::vector<Index> own = deal(batches, world.size())[world.rank()];
  // Each loss comes from one rank and is zero elsewhere, so a sum of bit patterns shares it
  // exactly.
  std::vector<std::int64_t> loss_bits(batches.size());

  // A rank that has run out of micro-batches still joins the collectives of every wave.
  std::span<const Index> waiting(own);
  for (Index number = 0; number < wave_count(batches); ++number) {
    const std::span wave = std::span(lanes_).first(std::min(lanes_.size(), waiting.size()));
    for (Lane& lane : wave) {
      lane.batch =
          rank_.model.stage(rank_.compute(), batches[waiting[lane.number]], lane.staging.carver());
    }
    forward(wave, loss_scale ? Purpose::train : Purpose::evaluate);
    if (number == 0) after_first_forward();
    score(wave, loss_scale);
    if (loss_scale) backward(wave);
    for (const Lane& lane : wave) {
      loss_bits[waiting[lane.number]] = bits_as<std::int64_t>(loss_sum(lane));
      if (loss_scale) trained_tokens_ += lane.batch.size.tokens;
    }
    waiting = waiting.subspan(wave.size());
  }

  rank_.meet();
  world.sum(loss_bits);
  std::vector<double> losses(batches.size());
  std::ranges::transform(loss_bits, losses.begin(),
                         [](std::int64_t bits) { return bits_as<double>(bits); });
  return losses;
}

StepTraffic Engine::count_traffic(Index micro_batches, BatchSize size) {
  const bool trains = gradients_.has_value();
  const auto traffic_of = [&](const auto& action) {
    const Traffic before = traffic();
    action();
    Traffic moved = traffic();
    moved.add(before, -1);
    return moved;
  };
  StepTraffic step;
  const auto add_waves = [&](Index count, Index lanes) {
    const Wave wave = Wave(lanes_).first(lanes);
    StepTraffic::Waves& waves = step.waves.emplace_back(StepTraffic::Waves{count, lanes});
    waves.forward = traffic_of([&] { forward(wave, trains ? Purpose::train : Purpose::evaluate); });
    waves.backward = traffic_of([&] {
      score(wave, trains ? std::optional(1.0F) : std::nullopt);
      if (trains) backward(wave);
    });
  };

  for (Lane& lane : lanes_) lane.batch.size = size;
  const Index width = std::ssize(lanes_);
  const Index waves = ceil_div(micro_batches, width);
  // All waves between the first and the last move the same, so one stands for them.
  if (trains) gradients_->begin_step({}, std::min<Index>(waves, 3));
  if (waves > 1) add_waves(1, width);
  if (waves > 2) add_waves(waves - 2, width);
  add_waves(1, micro_batches - (waves - 1) * width);
  if (trains) step.update = traffic_of([&] { optimizer_.value().start_update(0, 0); });
  return step;
}

Pass Engine::pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
                     const std::vector<Accumulator>& gradients) const {
  const Extent saved = saved_ ? saved_->of(unit, lane.number) : shared_saved_;
  return {rank_.compute(), lane.batch, weights, gradients, saved.carver(), scratch_.carver()};
}

Matrix Engine::residual(const Extent& memory, const Lane& lane) const {
  return Matrix::dense(memory.data(), DType::fp32, lane.batch.size.tokens, rank_.model.hidden);
}

double Engine::loss_sum(const Lane& lane) const {
  std::vector<float> losses(lane.batch.targets);
  download(rank_.machine().space, lane.losses.elements<float>(), losses);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

void Engine::forward(Wave wave, Purpose purpose) {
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

void Engine::release_activations(Wave wave, int unit) {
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

void Engine::score(Wave wave, std::optional<float> loss_scale) {
  const auto region = rank_.region("loss");
  const int unit = head_unit();
  const auto& weights = weights_.acquire(unit);
  const auto& gradients = loss_scale ? gradients_.value().open(unit) : no_gradients;
  if (loss_scale) prefetch_backward(unit - 1);
  for (const Lane& lane : computed(wave)) {
    if (probe_) probe_->before_backward(unit, gradients);
    rank_.model.head->score(pass_of(lane, unit, weights, gradients), input_of(unit, lane),
                            lane.losses.elements<float>(), loss_scale.value_or(0),
                            residual(loss_scale ? lane.gradient : Extent{}, lane));
    if (!probe_) continue;
    probe_->after_forward(unit, weights,
                          Matrix::dense(lane.losses.data(), DType::fp32, 1, lane.batch.targets));
    probe_->after_backward(unit, gradients);
  }
  if (loss_scale) gradients_.value().close(unit);
}

void Engine::prefetch_backward(int unit) {
  if (unit < first_trained_unit_) return;
  if (rank_.model.layers[unit]->backward_needs_weights()) weights_.prefetch(unit);
  gradients_.value().prefetch(unit);
  inputs_.prefetch(unit);
  if (saved_) saved_->prefetch(unit);
}

void Engine::backward(Wave wave) {
  for (int unit = head_unit() - 1; unit >= first_trained_unit_; --unit) {
    const auto region = rank_.region("backward", unit);
    const Layer& layer = *rank_.model.layers[unit];
    const auto& weights = layer.backward_needs_weights() ? weights_.acquire(unit) : no_weights;
    const auto& gradients = gradients_.value().open(unit);
    inputs_.acquire(unit);
    if (saved_) saved_->acquire(unit);
    prefetch_backward(unit - 1);
    for (const Lane& lane : computed(wave)) {
      const Pass pass = pass_of(lane, unit, weights, gradients);
      if (!saved_) layer.forward(pass, input_of(unit, lane), {});
      if (probe_) probe_->before_backward(unit, gradients);
      layer.backward(pass, input_of(unit, lane), residual(lane.gradient, lane));
      if (probe_) probe_->after_backward(unit, gradients);
    }
    gradients_.value().close(unit);
  }
}

}  // namespace lockstep
