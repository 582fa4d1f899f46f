#include "parallel/engine/engine.hpp"

#include <fmt/core.h>

#include <cmath>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

Index targets_in(std::span<const MicroBatch> batches) {
  Index count = 0;
  for (const MicroBatch& batch : batches) count += batch.targets();
  return count;
}

/// The loss is a mean over the whole step, however that is cut into micro-batches.
double divisor_of(const Model& model, std::span<const MicroBatch> step) {
  Index divisor = 0;
  for (const MicroBatch& batch : step) divisor += model.objective->divisor(batch);
  return static_cast<double>(divisor);
}

/// The balance loss is a mean over micro-batches, so its weight does not grow with their number.
LossWeights loss_weights(const Model& model, std::span<const MicroBatch> step, double loss_scale) {
  return {static_cast<float>(loss_scale / divisor_of(model, step)),
          loss_scale * model.balance_weight / static_cast<double>(step.size())};
}

std::optional<std::string> describe_overflow(const Workload& work, double loss,
                                             std::optional<TensorId> rejected) {
  if (!std::isfinite(loss)) return "the loss is not finite";
  if (!rejected) return std::nullopt;
  return fmt::format(
      "the gradient of {} is not finite{}", work.model.tensors[*rejected].name,
      work.optimization.value().clips() ? "" : ", or too large to square with --clip-norm 0");
}

}  // namespace

Engine::Engine(const Workload& work, const Placement& placement, int ranks, const Machine* machine)
    : rank_(work, placement, ranks, machine), weights_(rank_), waves_(rank_, weights_, gradients_) {
  if (work.trains()) {
    Optimizer& optimizer =
        optimizer_.emplace(rank_, weights_, gradients_.emplace(rank_, waves_.room_for_totals()));
    transfer_.emplace(rank_, weights_, optimizer);
  }
  for (const FrozenWork& other : work.frozen) add_frozen_model(other);
  rank_.arena.seal(machine == nullptr ? "" : machine->offload_folder);
}

void Engine::add_frozen_model(const FrozenWork& work) {
  Footprint before = footprint();
  FrozenModel& added = frozen_.emplace_back(work, rank_, weights_, waves_.scratch());
  if (work.role == ModelRole::teacher) waves_.set_teacher(added.waves);
  Footprint after = footprint();
  for (const Tier tier : all_tiers) {
    rank_.arena.rebook(tier, "weights", fmt::format("{} weights", name_of(work.role)),
                       after[tier]["weights"] - before[tier]["weights"]);
  }
}

FrozenModel& Engine::frozen(ModelRole role) {
  const auto found = std::ranges::find(frozen_, role, &FrozenModel::role);
  if (found == frozen_.end()) throw std::logic_error("the workload has no such frozen model");
  return *found;
}

WaveRunner& Engine::waves_of(ModelRole role) {
  return role == ModelRole::policy ? waves_ : frozen(role).waves;
}

std::string Engine::describe_disk() {
  const DiskFile* file = rank_.arena.disk();
  if (file == nullptr) return "";
  return fmt::format("{} I/O through {}", file->is_direct() ? "direct" : "buffered",
                     DiskQueue::kernel_has_io_uring() ? "io_uring" : "plain calls");
}

void Engine::load(const TensorSource& source, const Nf4Source& quantised) {
  rank_.machine().topology.world.together(
      [&] { loaded_digest_ = weights_.load(source, quantised); });
  publish_weights(Groups::all);
}

void Engine::load_frozen(const TensorSource& source, const Nf4Source& quantised) {
  rank_.machine().topology.world.together(
      [&] { weights_.load(source, quantised, Groups::frozen); });
  publish_weights(Groups::frozen);
}

void Engine::load(ModelRole role, const TensorSource& source, const Nf4Source& quantised) {
  FrozenModel& model = frozen(role);
  rank_.machine().topology.world.together([&] { model.weights.load(source, quantised); });
  for (const GroupId group : model.rank.groups(Groups::all)) model.weights.publish(group, Event());
  rank_.meet();
}

void Engine::restore(const StateSource& source, Index updates, std::uint64_t digest) {
  rank_.machine().topology.world.together([&] { transfer_.value().restore(source); });
  optimizer_.value().set_updates(updates);
  loaded_digest_ = rank_.shard() == 0 ? digest : 0;
  publish_weights(Groups::trained);
}

void Engine::publish_weights(Groups which) {
  for (const GroupId group : rank_.groups(which)) weights_.publish(group, Event());
  rank_.meet();
}

void Engine::require_no_gradients() const {
  if (pending_norm_) throw std::logic_error("gradients were neither applied nor discarded");
}

StepResult Engine::compute_gradients(std::span<const MicroBatch> batches, double loss_scale,
                                     const std::function<void()>& after_previous) {
  require_no_gradients();
  const auto complete_previous = [&] {
    if (!updates_in_background()) return;
    optimizer_.value().finish_update();
    rank_.meet();
    after_previous();
  };
  if (batches.empty()) {
    complete_previous();
    rank_.meet();
    return {.loss = NAN};
  }

  GradientStore& gradients = gradients_.value();
  const double divisor = divisor_of(rank_.model, batches);
  const LossWeights weights = loss_weights(rank_.model, batches, loss_scale);
  gradients.begin_step(batches, waves_.wave_count(batches), loss_scale);
  TrainedBatches trained = waves_.train(batches, weights, complete_previous);
  GradientStore::Outcome sums = gradients.finish_step();
  if (sums.fits_coarser_units) {
    gradients.repeat_in_coarser_units();
    waves_.train(batches, weights);
    sums = gradients.finish_step();
  }

  StepResult result{.targets = targets_in(batches)};
  const Objective& objective = *rank_.model.objective;
  const Index count = objective.step_score_count();
  for (std::span rest(trained.scores); !rest.empty(); rest = rest.subspan(count)) {
    result.summed_losses.push_back(rest.front());
    objective.add_step_scores(rest.first(count), result.metrics);
  }
  const std::vector<double>& losses = result.summed_losses;
  result.loss =
      std::accumulate(losses.begin(), losses.end(), 0.0) / divisor + objective.neutral_loss();
  if (const std::vector<double>& each = trained.balance_losses; !each.empty()) {
    result.balance_loss =
        std::accumulate(each.begin(), each.end(), 0.0) / static_cast<double>(each.size());
    result.loss += rank_.model.balance_weight * result.balance_loss;
    result.expert_loads = std::move(trained.loads);
  }
  result.overflow = describe_overflow(rank_.work, result.loss, sums.rejected);
  pending_norm_ = result.gradient_norm = result.overflow ? NAN : sums.norm;
  return result;
}

void Engine::apply_update(double rate, double clip_factor) {
  const double norm = pending_norm_.value_or(NAN);
  if (std::isnan(norm)) throw std::logic_error("an update needs finite gradients");
  rank_.wait(transfer_.value().copied(), Awaited::checkpoint);
  optimizer_.value().start_update(rate, norm, clip_factor);
  pending_norm_.reset();
  loaded_digest_.reset();
}

void Engine::discard_gradients() {
  if (pending_norm_) gradients_.value().discard_step();
  pending_norm_.reset();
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

std::optional<std::string> Engine::changed_frozen_tensor() {
  if (const std::optional<TensorId> own = weights_.changed_frozen_tensor())
    return rank_.model.tensors[*own].name;
  for (FrozenModel& model : frozen_) {
    if (const std::optional<TensorId> id = model.weights.changed_frozen_tensor())
      return fmt::format("{} of the {}", model.rank.model.tensors[*id].name, name_of(model.role));
  }
  return std::nullopt;
}

std::vector<Reading> Engine::probe(std::span<const MicroBatch> step, const MicroBatch* own,
                                   double loss_scale, bool sums_gradients, int row_shift) {
  GradientStore& gradients = gradients_.value();
  gradients.begin_step(step, 1, loss_scale);
  rank_.shift_row_ranks(row_shift);
  std::vector<Reading> readings =
      waves_.probe(own, loss_weights(rank_.model, step, loss_scale), sums_gradients);
  rank_.shift_row_ranks(0);
  gradients.finish_step();
  gradients.discard_step();
  return readings;
}

void Engine::evaluate(std::span<const MicroBatch> batches, Tally& tally,
                      std::span<Tally* const> subtotals) {
  require_no_gradients();
  const Objective& objective = *rank_.model.objective;
  const std::vector<double> all = waves_.evaluate(batches, objective);
  std::span<const double> scores = all;
  for (std::size_t number = 0; number < batches.size(); ++number) {
    const MicroBatch& batch = batches[number];
    const Index count = objective.score_count(batch);
    const auto add_to = [&](Tally& sums) {
      objective.add_scores(batch, scores.first(count), sums);
      sums.add("targets", static_cast<double>(batch.targets()));
    };
    add_to(tally);
    if (!subtotals.empty()) add_to(*subtotals[number]);
    scores = scores.subspan(count);
  }
}

std::vector<std::vector<float>> Engine::score_targets(ModelRole role,
                                                      std::span<const MicroBatch> batches,
                                                      const Objective& objective) {
  require_no_gradients();
  const std::vector<double> all = waves_of(role).evaluate(batches, objective);
  std::vector<std::vector<float>> by_batch;
  by_batch.reserve(batches.size());
  for (auto next = all.begin(); const MicroBatch& batch : batches) {
    by_batch.emplace_back(next, next + objective.score_count(batch));
    next += objective.score_count(batch);
  }
  return by_batch;
}

void Engine::for_each_generating(const std::function<void(WeightStore&, WaveRunner&)>& visit) {
  visit(weights_, waves_);
  for (FrozenModel& model : frozen_) {
    if (model.rank.work.cache_sequences > 0) visit(model.weights, model.waves);
  }
}

bool Engine::begin_generating() {
  bool is_local = true;
  for_each_generating([&](WeightStore& weights, WaveRunner& waves) {
    is_local = weights.hold() && !waves.exchanges_rows() && is_local;
    waves.caches().clear_states(rank_.compute());
  });
  return is_local;
}

void Engine::end_generating() {
  for_each_generating([](WeightStore& weights, WaveRunner& /*waves*/) { weights.let_go(); });
}

std::span<const float> Engine::infer(const MicroBatch* batch, ModelRole role) {
  require_no_gradients();
  return waves_of(role).infer(batch);
}

void Engine::copy_cache(Index from, Index to, Index tokens) {
  for_each_generating([&](WeightStore& /*weights*/, WaveRunner& waves) {
    waves.caches().copy(rank_.compute(), from, to, tokens);
  });
}

StepTraffic Engine::count_traffic(Index micro_batches, BatchSize size) {
  StepTraffic step;
  // The first forward pass may take over a part of the update before it.
  if (optimizer_) step.update = rank_.traffic_of([&] { optimizer_.value().start_update(0, 0); });
  step.waves = waves_.count_traffic(micro_batches, size);
  for (FrozenModel& model : frozen_) {
    const std::vector<StepTraffic::Waves> own = model.waves.count_traffic(micro_batches, size);
    for (std::size_t i = 0; i < own.size(); ++i) {
      step.waves[i].forward.add(own[i].forward);
      step.waves[i].forward.add(own[i].backward);
    }
  }
  if (!rank_.work.samples) return step;
  step.generating_pass = rank_.traffic_of([&] {
    for_each_generating(
        [](WeightStore& weights, WaveRunner& /*waves*/) { weights.acquire_each(); });
  });
  return step;
}

}  // namespace lockstep
