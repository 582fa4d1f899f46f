#include "parallel/engine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

const std::vector<Matrix> no_weights;
const std::vector<Accumulator> no_gradients;

/// The numbers of the micro-batches that this rank computes. Any choice gives the same bits, so
/// they are dealt longest first, back and forth, which evens out both the ranks and each wave.
std::vector<Index> deal(std::span<const MicroBatch> batches, const Communicator& world) {
  std::vector<Index> order(batches.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](Index i) { return batches[i].size().tokens; });
  std::vector<Index> own;
  for (Index round = 0;; ++round) {
    const Index seat = round % 2 == 0 ? world.rank() : world.size() - 1 - world.rank();
    const Index place = round * world.size() + seat;
    if (place >= std::ssize(order)) return own;
    own.push_back(order[place]);
  }
}

}  // namespace

Engine::Engine(const Model& model, const Compute& compute, const Topology& topology,
               Collectives& collectives, const Placement& placement, BatchSize largest,
               const std::optional<AdamWSettings>& adamw)
    : rank_(model, compute, topology, collectives, placement),
      weights_(rank_),
      keeps_saved_(adamw && !placement.recompute) {
  if (adamw) optimizer_.emplace(rank_, weights_, gradients_.emplace(rank_), *adamw);
  for (Index lane = 0; lane < placement.wave; ++lane) {
    lanes_.emplace_back(rank_, largest, adamw.has_value(), keeps_saved_);
  }
  MemoryNeed most;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    const MemoryNeed need = model.unit(unit).memory_need(largest, compute.dtype);
    most = {std::max(most.saved, need.saved), std::max(most.scratch, need.scratch)};
  }
  if (!keeps_saved_) shared_saved_ = rank_.arena.region("activations", most.saved);
  scratch_ = rank_.arena.region("activations", most.scratch);
}

void Engine::load(const TensorSource& source) {
  rank_.topology.world.together([&] { weights_.load(source); });
  for (GroupId group = 0; group < rank_.group_count(); ++group) weights_.publish(group);
  rank_.stream.drain();
}

StepResult Engine::train_step(std::span<const MicroBatch> batches, double rate) {
  GradientStore& gradients = gradients_.value();
  Optimizer& optimizer = optimizer_.value();
  if (batches.empty()) return {.loss = NAN, .digest = optimizer.digest()};

  StepResult result;
  for (const MicroBatch& batch : batches) result.targets += batch.targets();
  const auto targets = static_cast<double>(result.targets);

  gradients.begin_step(batches, wave_count(batches));
  const std::vector<double> losses = run_waves(batches, static_cast<float>(1 / targets));
  const std::optional<TensorId> rejected = gradients.finish_step();

  result.loss = std::accumulate(losses.begin(), losses.end(), 0.0) / targets;
  if (!std::isfinite(result.loss)) throw AgreedError("the loss is not finite", ExitCode::diverged);
  if (rejected) {
    throw AgreedError(fmt::format("the gradient of {} is not finite, or too large to add up",
                                  rank_.model.tensors[*rejected].name),
                      ExitCode::diverged);
  }
  result.gradient_norm = optimizer.gradient_norm();
  optimizer.update(rate, result.gradient_norm);
  result.digest = optimizer.digest();
  return result;
}

std::vector<double> Engine::evaluate(std::span<const MicroBatch> batches) {
  return run_waves(batches, std::nullopt);
}

Index Engine::wave_count(std::span<const MicroBatch> batches) const {
  return ceil_div(std::ssize(batches), rank_.topology.world.size() * std::ssize(lanes_));
}

std::vector<double> Engine::run_waves(std::span<const MicroBatch> batches,
                                      std::optional<float> loss_scale) {
  const std::vector<Index> own = deal(batches, rank_.topology.world);
  // Each loss comes from one rank and is zero elsewhere, so a sum of bit patterns shares it
  // exactly.
  std::vector<std::int64_t> loss_bits(batches.size());

  // A rank that has run out of micro-batches still joins the collectives of every wave.
  std::span<const Index> waiting(own);
  for (Index waves_left = wave_count(batches); waves_left > 0; --waves_left) {
    const std::span wave = std::span(lanes_).first(std::min(lanes_.size(), waiting.size()));
    for (std::size_t i = 0; i < wave.size(); ++i) wave[i].stage(batches[waiting[i]]);
    forward(wave);
    score(wave, loss_scale);
    if (loss_scale) backward(wave);
    for (std::size_t i = 0; i < wave.size(); ++i) {
      loss_bits[waiting[i]] = bits_as<std::int64_t>(wave[i].loss_sum());
    }
    waiting = waiting.subspan(wave.size());
  }

  rank_.stream.drain();
  rank_.topology.world.sum(loss_bits);
  std::vector<double> losses(batches.size());
  std::ranges::transform(loss_bits, losses.begin(), bits_as<double, std::int64_t>);
  return losses;
}

Pass Engine::pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
                     const std::vector<Accumulator>& gradients) const {
  const Carver saved = keeps_saved_ && unit < head_unit() ? lane.saved_by(unit) : shared_saved_;
  return {rank_.compute, lane.batch(), weights, gradients, saved, scratch_};
}

void Engine::forward(std::span<const Lane> wave) {
  for (int unit = 0; unit < head_unit(); ++unit) {
    const auto& weights = weights_.acquire(unit);
    weights_.prefetch(unit + 1);
    for (const Lane& lane : wave) {
      rank_.model.layers[unit]->forward(pass_of(lane, unit, weights, no_gradients),
                                        lane.input_of(unit), lane.input_of(unit + 1));
    }
  }
}

void Engine::score(std::span<const Lane> wave, std::optional<float> loss_scale) {
  const int unit = head_unit();
  const auto& weights = weights_.acquire(unit);
  const auto& gradients = loss_scale ? gradients_->open(unit) : no_gradients;
  for (const Lane& lane : wave) {
    rank_.model.head->score(pass_of(lane, unit, weights, gradients), lane.input_of(unit),
                            lane.losses(), loss_scale.value_or(0),
                            loss_scale ? lane.gradient() : Matrix{});
  }
  if (loss_scale) gradients_->close(unit);
}

void Engine::backward(std::span<const Lane> wave) {
  const auto& layers = rank_.model.layers;
  for (int unit = head_unit() - 1; unit >= 0; --unit) {
    const Layer& layer = *layers[unit];
    const auto& weights = layer.backward_needs_weights() ? weights_.acquire(unit) : no_weights;
    if (unit > 0 && layers[unit - 1]->backward_needs_weights()) weights_.prefetch(unit - 1);
    const auto& gradients = gradients_->open(unit);
    for (const Lane& lane : wave) {
      const Pass pass = pass_of(lane, unit, weights, gradients);
      if (!keeps_saved_) layer.forward(pass, lane.input_of(unit), {});
      layer.backward(pass, lane.input_of(unit), lane.gradient());
    }
    gradients_->close(unit);
  }
}

}  // namespace lockstep
