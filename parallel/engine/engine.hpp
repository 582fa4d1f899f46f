#pragma once

#include <deque>
#include <optional>
#include <span>

#include "parallel/engine/frozen_model.hpp"
#include "parallel/engine/optimizer.hpp"
#include "parallel/engine/state_transfer.hpp"
#include "parallel/engine/wave_runner.hpp"

namespace lockstep {

/// What a step's forward and backward passes have found.
struct StepResult {
  /// The objective's mean, plus the weighted balance loss; NaN when there are no targets.
  double loss = 0;
  double gradient_norm = 0;
  Index targets = 0;
  /// What was not finite, in words. The norm is then NaN.
  std::optional<std::string> overflow = {};
  std::vector<double> summed_losses = {};  ///< By micro-batch.
  double balance_loss = 0;                 ///< Before its weight.
  ExpertLoads expert_loads = {};
  Tally metrics = {};  ///< Those that the objective has for a step.

  bool allows_update() const { return targets > 0 && !overflow; }
};

/// Runs a model on one rank of a job, in waves. Every rank passes the same micro-batches to the
/// same calls, and gets the same results. The constructor allocates all memory and does not
/// communicate; what computes is collective.
class Engine {
 public:
  Engine(const Workload& work, const Placement& placement, const Machine& machine)
      : Engine(work, placement, machine.topology.world.size(), &machine) {}
  /// A dry run, which needs neither Kokkos nor MPI and offers only the last three calls.
  Engine(const Workload& work, const Placement& placement, int ranks)
      : Engine(work, placement, ranks, nullptr) {}

  void load(const TensorSource& source, const Nf4Source& quantised = {});
  /// What `restore` leaves out.
  void load_frozen(const TensorSource& source, const Nf4Source& quantised = {});
  /// One of the workload's frozen models.
  void load(ModelRole role, const TensorSource& source, const Nf4Source& quantised = {});
  /// All tensors that are not frozen.
  void save(
      const TensorSink& sink, const std::function<void()>& between_groups = [] {}) {
    weights_.save(sink, between_groups);
  }

  /// Takes up the state that an engine of any layout had after so many `updates`, with that
  /// `digest`.
  void restore(const StateSource& source, Index updates, std::uint64_t digest);
  /// Saves the state in the background. It is the state after the last `apply_update`.
  StateTransfer& saves() { return transfer_.value(); }
  const Optimization& optimization() const { return rank_.work.optimization.value(); }
  Index updates() const { return optimizer_.value().updates(); }
  /// The ranks that hold one copy of the state between them.
  const Communicator& shard_group() const { return rank_.machine().topology.shard; }
  int row_group() const { return rank_.machine().topology.row_group; }

  /// The gradients of the mean loss over all of `batches`, each of which must have targets.
  /// Gradients that are too large for the usual integers are computed twice. One of the next two
  /// calls must follow; until then, communicating holds up nothing else.
  ///
  /// If the engine `updates_in_background`, it calls `after_previous` once its first forward pass
  /// has seen the previous update complete.
  StepResult compute_gradients(
      std::span<const MicroBatch> batches, double loss_scale = 1,
      const std::function<void()>& after_previous = [] {});
  /// Needs a result that `allows_update`. The limit on the norm is `clip_factor` times the
  /// workload's. The update may go on after this returns, and the caller must not communicate
  /// before it has called `digest`. If that is in the background, the next `compute_gradients`
  /// overlaps it.
  void apply_update(double rate, double clip_factor = 1);
  void discard_gradients();
  bool updates_in_background() const { return rank_.placement.homes.optimizer != Tier::device; }
  /// The sum of the hashes of all blocks of all master weights, once the last update is complete.
  std::uint64_t digest();

  /// These four are local, and need the last update to be complete. They read memory anew, and
  /// the hashes are by TensorId: of this rank's shard of the master weights, and of all the weights
  /// that it keeps for computing.
  std::vector<std::uint64_t> master_hashes() { return weights_.master_hashes(); }
  std::vector<std::uint64_t> weight_hashes() { return weights_.weight_hashes(); }
  /// Whether its master weights are still what the last update wrote.
  bool masters_are_intact();
  /// The name of one, in any model, that is no longer what was loaded.
  std::optional<std::string> changed_frozen_tensor();

  /// Sends this rank's `own` micro-batch, if it has one, through both passes as a part of `step`,
  /// and changes nothing.
  /// With a `row_shift`, each row rank does the work of the one so much later.
  std::vector<Reading> probe(std::span<const MicroBatch> step, const MicroBatch* own,
                             double loss_scale, bool sums_gradients, int row_shift = 0);

  /// Adds the objective's metrics of each micro-batch, and its count of targets, to the `tally`.
  /// If there are `subtotals`, each micro-batch has one, which gets its figures too.
  void evaluate(std::span<const MicroBatch> batches, Tally& tally,
                std::span<Tally* const> subtotals = {});

  /// By micro-batch, the scores of an objective that has one for each target. The last update must
  /// be complete.
  std::vector<std::vector<float>> score_targets(ModelRole role, std::span<const MicroBatch> batches,
                                                const Objective& objective);

  /// Readies the models that generate until `end_generating`. Returns whether `infer` is then
  /// local, so that ranks need not make the same number of calls.
  bool begin_generating();
  void end_generating();
  /// The logits of each target of this rank's own `batch`, a row after another, until the next
  /// call. A rank with none only joins the collectives. Layers keep their keys and values in the
  /// workload's cache. After a fault there are no logits, and `meet` must report it.
  std::span<const float> infer(const MicroBatch* batch, ModelRole role = ModelRole::policy);
  /// Local. In all those models, gives one place of the cache the first `tokens` of another.
  void copy_cache(Index from, Index to, Index tokens);
  /// Must come between `infer` and other communication. Throws if any rank has had a fault.
  void meet() { rank_.meet(); }

  /// How the disk tier is reached, in words; empty if there is none.
  std::string describe_disk();

  /// In this rank's own micro-batches of all steps so far.
  Index trained_tokens() const { return waves_.trained_tokens(); }
  const Placement& placement() const { return rank_.placement; }

  const Footprint& footprint() const { return rank_.arena.footprint(); }
  /// All so far, but for loading and saving.
  Traffic traffic() const { return rank_.copies.traffic(); }
  /// In a dry run: what a step moves if this rank has so many micro-batches of that `size`.
  StepTraffic count_traffic(Index micro_batches, BatchSize size);

 private:
  Engine(const Workload& work, const Placement& placement, int ranks, const Machine* machine);

  void add_frozen_model(const FrozenWork& work);
  FrozenModel& frozen(ModelRole role);
  WaveRunner& waves_of(ModelRole role);
  void for_each_generating(const std::function<void(WeightStore&, WaveRunner&)>& visit);
  void publish_weights(Groups which);
  /// Rounded totals may lie where a forward pass writes.
  void require_no_gradients() const;

  RankContext rank_;
  WeightStore weights_;
  std::optional<GradientStore> gradients_;
  std::optional<Optimizer> optimizer_;
  std::optional<StateTransfer> transfer_;
  WaveRunner waves_;
  std::deque<FrozenModel> frozen_;
  /// Of gradients that await their update.
  std::optional<double> pending_norm_;
  /// This rank's part of the digest until the first update.
  std::optional<std::uint64_t> loaded_digest_;
};

}  // namespace lockstep
