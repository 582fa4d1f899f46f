#pragma once

#include <optional>
#include <span>

#include "model/parts/weight_term.hpp"
#include "parallel/engine/activation_store.hpp"
#include "parallel/engine/expert_exchange.hpp"
#include "parallel/engine/generation_caches.hpp"
#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/probe.hpp"
#include "parallel/engine/routing_store.hpp"
#include "parallel/engine/saved_activations.hpp"
#include "parallel/engine/step_traffic.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/engine/weight_store.hpp"

namespace lockstep {

struct LossWeights {
  float of_target = 1;
  double of_balance = 0;  ///< Of each micro-batch's balance loss.
};

/// What all ranks know after a step's passes.
struct TrainedBatches {
  std::vector<double> scores;  ///< The objective's `step_scores`, one micro-batch after another.
  std::vector<double> balance_losses;  ///< By micro-batch, if there are experts.
  ExpertLoads loads;
};

/// Sends micro-batches through a model's units, a wave at a time, and owns their activations. What
/// computes is collective. A backward pass adds to a step that the caller has begun in `gradients`,
/// and multiplies the losses by their `LossWeights`.
class WaveRunner {
 public:
  /// It uses `spare_scratch` in place of its own if that is large enough.
  WaveRunner(RankContext& rank, WeightStore& weights, std::optional<GradientStore>& gradients,
             const Extent& spare_scratch = {});

  /// For objectives that need one, it sends each wave through the teacher's layers first.
  void set_teacher(WaveRunner& teacher) { teacher_ = &teacher; }
  const Extent& scratch() const { return scratch_; }

  Index wave_count(std::span<const MicroBatch> batches) const;
  /// Both passes.
  TrainedBatches train(
      std::span<const MicroBatch> batches, LossWeights loss_weights,
      const std::function<void()>& after_first_forward = [] {});
  /// The objective's scores of each micro-batch, one after another.
  std::vector<double> evaluate(std::span<const MicroBatch> batches, const Objective& objective);

  /// These two send this rank's `own` micro-batch alone, if it has one.
  std::vector<Reading> probe(const MicroBatch* own, LossWeights loss_weights, bool sums_gradients);
  const std::vector<float>& infer(const MicroBatch* own);
  const GenerationCaches& caches() const { return caches_; }
  bool exchanges_rows() const { return exchange_.has_value(); }

  /// In a dry run: what the passes over so many micro-batches of that `size` move.
  std::vector<StepTraffic::Waves> count_traffic(Index micro_batches, BatchSize size);
  Index trained_tokens() const { return trained_tokens_; }
  const std::vector<Extent>& room_for_totals() const { return saved_.room_for_totals(); }

 private:
  /// A micro-batch of a wave, and the memory that is its own in every unit.
  struct Lane {
    Index number = 0;
    Extent staging;
    Extent losses;
    Extent gradient;
    Extent shared, shared_gradient;
    DeviceBatch batch = {};
    const MicroBatch* on_host = nullptr;
  };
  using Wave = std::span<const Lane>;

  /// Stages this rank's micro-batches, and calls `visit` with each wave and their numbers.
  void for_each_wave(std::span<const MicroBatch> batches,
                     const std::function<void(Wave, std::span<const Index>)>& visit);
  /// Each value comes from one rank and is zero on the others. Afterwards all ranks have all.
  std::vector<double> shared(std::vector<double> values);
  void stage(Lane& lane, const MicroBatch& batch);
  Wave stage_alone(const MicroBatch* batch);
  enum class Purpose { train, evaluate, infer };
  void forward(Wave wave, Purpose purpose);
  /// Before `forward`. It leaves the teacher's last hidden rows and the weights of its head.
  void consult_teacher(Wave wave, const Objective& objective);
  /// Calls `use` with a lane that has reached the head, and the teacher's if that was consulted.
  void at_head(const Lane& lane, const Pass& pass, const std::function<void(const HeadPass&)>& use);
  void start_backward(Wave wave, LossWeights loss_weights);
  void backward(Wave wave);
  /// Calls `visit` with each lane that computes and its pass, and sees that its terms are added.
  void for_each_backward_pass(Wave wave, int unit, const std::vector<Matrix>& weights,
                              const std::vector<Accumulator>& gradients,
                              const std::function<void(const Lane&, const Pass&)>& visit);
  /// False unless the unit is a slice of experts that stay put, in which case it has run them.
  bool exchange_rows(Wave wave, int unit, const std::vector<Matrix>& weights,
                     const std::vector<Accumulator>& gradients);
  void open_activations(int stage);
  void release_activations(Wave wave, int stage);
  void prefetch_backward(int unit);

  /// The lanes that kernels run on: all, or none if the rank does not compute.
  Wave computed(Wave wave) const { return rank_.computes() ? wave : Wave(); }
  Compute compute_for(const DeviceBatch& batch) const;
  Pass pass_of(const Lane& lane, int unit, const std::vector<Matrix>& weights,
               const std::vector<Accumulator>& gradients);
  Matrix stream(const Extent& memory, const Lane& lane, Index planes) const;
  Matrix stream_before(int stage, const Lane& lane) const {
    return stream(inputs_.of(stage, lane.number), lane, stages_.input_planes(stage));
  }
  Matrix input_of(int unit, const Lane& lane) const {
    return stream_before(stages_.of(unit), lane);
  }
  Matrix output_of(int unit, const Lane& lane) const {
    return stream_before(stages_.of(unit) + 1, lane);
  }
  /// With the planes of the unit's input or of its output, whichever are more.
  Matrix gradient_of(int unit, const Lane& lane) const;
  HeadPass head_pass(const Lane& lane, const Pass& pass) const;
  int head_unit() const { return rank_.model.unit_count() - 1; }

  RankContext& rank_;
  WeightStore& weights_;
  std::optional<GradientStore>& gradients_;
  /// The backward pass ends here, since nothing before it is trained.
  int first_trained_unit_;
  Stages stages_;
  ActivationStore inputs_;
  SavedActivations saved_;
  std::vector<Lane> lanes_;
  RoutingStore routings_;
  std::optional<ExpertExchange> exchange_;
  GenerationCaches caches_;
  std::vector<float> logits_;  ///< Of the last `infer`.

  Extent scratch_;
  TermPasses term_passes_;
  HeldTerms held_terms_;
  std::optional<Probe> probe_;
  WaveRunner* teacher_ = nullptr;
  const std::vector<Matrix>* teachers_head_ = nullptr;  ///< Null unless it was consulted.
  Purpose purpose_ = Purpose::train;                    ///< Of the last forward pass.
  Index trained_tokens_ = 0;
};

}  // namespace lockstep
