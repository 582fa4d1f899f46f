#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "parallel/engine/activation_store.hpp"
#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/optimizer.hpp"
#include "parallel/engine/probe.hpp"
#include "parallel/engine/state_transfer.hpp"
#include "parallel/engine/step_traffic.hpp"
#include "parallel/engine/weight_store.hpp"

namespace lockstep {

/// What changes from one step of a recipe to the next.
struct StepSettings {
  double rate = 0;
  double clip_factor = 1;  ///< On the recipe's limit for the norm.
  std::optional<double> loss_scale = {};
  double spike_norm = INFINITY;  ///< A gradient norm over this skips the update.
};

struct StepResult {
  double loss = 0;  ///< The mean over targets; NaN when there are none.
  double gradient_norm = 0;
  Index targets = 0;
  /// What was not finite, in words. The step then made no update, and its norm is NaN.
  std::optional<std::string> overflow = {};
  bool was_spike = false;
  std::vector<double> summed_losses = {};  ///< By micro-batch.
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

  void load(const TensorSource& source);
  /// What `restore` leaves out.
  void load_frozen(const TensorSource& source);
  /// All tensors that are not frozen.
  void save(
      const TensorSink& sink, const std::function<void()>& between_groups = [] {}) {
    weights_.save(sink, between_groups);
  }

  /// Takes up the state that an engine of any layout had after so many `updates`, with that
  /// `digest`.
  void restore(const StateSource& source, Index updates, std::uint64_t digest);
  /// Saves the state in the background. It is the state after the last `train_step`.
  StateTransfer& saves() { return transfer_.value(); }
  Index updates() const { return optimizer_.value().updates(); }
  /// The ranks that hold one copy of the state between them.
  const Communicator& shard_group() const { return rank_.machine().topology.shard; }

  /// One update from the mean loss over all targets of `batches`, each of which must have some.
  /// With no batches, or a loss or gradient that is not finite, nothing changes. A step whose
  /// gradient is too large for the usual integers is computed twice.
  ///
  /// The update may go on after this returns, and the caller must not communicate before it has
  /// called `digest`. If it `updates_in_background`, it had better start the next step instead,
  /// which calls `after_previous` once its first forward pass has seen that update complete.
  /// Every step calls `before_update`, where communicating holds up nothing else.
  StepResult train_step(
      std::span<const MicroBatch> batches, const StepSettings& settings,
      const std::function<void()>& after_previous = [] {},
      const std::function<void()>& before_update = [] {});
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
  std::optional<TensorId> changed_frozen_tensor() { return weights_.changed_frozen_tensor(); }

  /// Sends this rank's `own` micro-batch, if it has one, through both passes as a part of `step`,
  /// and changes nothing.
  std::vector<Reading> probe(std::span<const MicroBatch> step, const MicroBatch* own,
                             double loss_scale, bool sums_gradients);

  /// The summed loss of each micro-batch.
  std::vector<double> evaluate(std::span<const MicroBatch> batches);

  /// The logits of each target of this rank's own `batch`, a row after another. A rank with none
  /// only joins the collectives. Layers keep their keys and values in the workload's cache.
  std::vector<float> infer(const MicroBatch* batch);

  /// How the disk tier is reached, in words; empty if there is none.
  std::string describe_disk();

  /// In this rank's own micro-batches of all steps so far.
  Index trained_tokens() const { return trained_tokens_; }
  const Placement& placement() const { return rank_.placement; }

  const Footprint& footprint() const { return rank_.arena.footprint(); }
  /// All so far, but for loading and saving.
  Traffic traffic() const { return rank_.copies.traffic(); }
  /// In a dry run: what a step moves if this rank has so many micro-batches of that `size`.
  StepTraffic count_traffic(Index micro_batches, BatchSize size);

 private:
  /// A micro-batch of a wave, and the memory that is its own in every unit.
  struct Lane {
    Index number = 0;
    Extent staging;
    Extent losses;
    Extent gradient;
    DeviceBatch batch = {};
  };
  using Wave = std::span<const Lane>;

  Engine(const Workload& work, const Placement& placement, int ranks, const Machine* machine);

  void publish_weights(Groups which);
  Wave stage_alone(const MicroBatch* batch);
  /// With a `loss_scale`, also back-propagates.
  std::vector<double> run_waves(std::span<const MicroBatch> batches,
                                std::optional<float> loss_scale,
                                const std::function<void()>& after_first_forward);
  Index wave_count(std::span<const MicroBatch> batches) const;
  enum class Purpose { train, evaluate, infer };
  void forward(Wave wave, Purpose purpose);
  void score(Wave wave, std::optional<float> loss_scale);
  void backward(Wave wave);
  void release_activations(Wave wave, int unit);
  void prefetch_backward(int unit);

  /// The lanes that kernels run on: all, or none if the rank does not compute.
  Wave computed(Wave wave) const { return rank_.computes() ? wave : Wave(); }
  Pass pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
               const std::vector<Accumulator>& gradients) const;
  Matrix residual(const Extent& memory, const Lane& lane) const;
  Matrix input_of(int unit, const Lane& lane) const {
    return residual(inputs_.of(unit, lane.number), lane);
  }
  double loss_sum(const Lane& lane) const;
  int head_unit() const { return rank_.model.unit_count() - 1; }

  RankContext rank_;
  /// The backward pass ends here, since nothing before it is trained.
  int first_trained_unit_;
  WeightStore weights_;
  std::optional<GradientStore> gradients_;
  std::optional<Optimizer> optimizer_;
  std::optional<StateTransfer> transfer_;
  ActivationStore inputs_;
  /// What layers save for their backward passes, unless they recompute it into `shared_saved_`.
  std::optional<ActivationStore> saved_;
  std::vector<Lane> lanes_;
  std::vector<Matrix> caches_;  ///< By layer.
  Extent shared_saved_;
  Extent scratch_;
  /// This rank's part of the digest until the first update.
  std::optional<std::uint64_t> loaded_digest_;
  std::optional<Probe> probe_;
  Index trained_tokens_ = 0;
};

}  // namespace lockstep
