#pragma once

#include <optional>
#include <span>

#include "parallel/gradient_store.hpp"
#include "parallel/lane.hpp"
#include "parallel/optimizer.hpp"
#include "parallel/weight_store.hpp"

namespace lockstep {

struct StepResult {
  double loss = 0;  ///< The mean over targets; NaN when there are none.
  double gradient_norm = 0;
  Index targets = 0;
  std::uint64_t digest = 0;
};

/// Runs a model on one rank of a job, in waves. Every rank passes the same micro-batches to the
/// same calls, and gets the same results. The constructor allocates all device memory and does not
/// communicate; everything else is collective.
class Engine {
 public:
  /// `largest` bounds every micro-batch to come. With no `adamw`, the engine can only evaluate.
  Engine(const Model& model, const Compute& compute, const Topology& topology,
         Collectives& collectives, const Placement& placement, BatchSize largest,
         const std::optional<AdamWSettings>& adamw);

  void load(const TensorSource& source);
  void save(const TensorSink& sink) { weights_.save(sink); }

  /// One update from the mean loss over all targets of `batches`, each of which must have some.
  /// With no batches, nothing changes. On a non-finite loss or gradient, throws before the update.
  StepResult train_step(std::span<const MicroBatch> batches, double rate);

  /// The summed loss of each micro-batch.
  std::vector<double> evaluate(std::span<const MicroBatch> batches);

  const std::map<std::string, Index>& bytes_by_purpose() const {
    return rank_.arena.bytes_by_purpose();
  }

 private:
  /// With a `loss_scale`, also back-propagates.
  std::vector<double> run_waves(std::span<const MicroBatch> batches,
                                std::optional<float> loss_scale);
  Index wave_count(std::span<const MicroBatch> batches) const;
  void forward(std::span<const Lane> wave);
  void score(std::span<const Lane> wave, std::optional<float> loss_scale);
  void backward(std::span<const Lane> wave);
  Pass pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
               const std::vector<Accumulator>& gradients) const;
  int head_unit() const { return rank_.model.unit_count() - 1; }

  RankContext rank_;
  WeightStore weights_;
  std::optional<GradientStore> gradients_;
  std::optional<Optimizer> optimizer_;
  bool keeps_saved_;
  std::vector<Lane> lanes_;
  Carver shared_saved_;
  Carver scratch_;
};

}  // namespace lockstep
