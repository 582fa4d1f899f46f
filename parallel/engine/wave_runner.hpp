#pragma once

#include <memory>
#include <optional>
#include <span>

#include "parallel/engine/expert_exchange.hpp"
#include "parallel/engine/generation_caches.hpp"
#include "parallel/engine/gradient_store.hpp"
#include "parallel/engine/host_logits.hpp"
#include "parallel/engine/probe.hpp"
#include "parallel/engine/step_traffic.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/engine/wave_memory.hpp"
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

/// Sends micro-batches through a model's units, a wave at a time. What
/// computes is collective. A backward pass adds to a step that the caller has begun in `gradients`,
/// and multiplies the losses by their `LossWeights`.
class WaveRunner {
 public:
  /// It uses `spare_scratch` in place of its own if that is large enough.
  WaveRunner(RankContext& rank, WeightStore& weights, std::optional<GradientStore>& gradients,
             const Extent& spare_scratch = {});

  /// For objectives that need one, it sends each wave through the teacher's layers first.
  void set_teacher(WaveRunner& teacher) { teacher_ = &teacher; }
  const Extent& scratch() const { return memory_.scratch(); }

  Index wave_count(std::span<const MicroBatch> batches) const;
  /// Both passes.
  TrainedBatches train(
      std::span<const MicroBatch> batches, LossWeights loss_weights,
      const std::function<void()>& after_first_forward = [] {});
  /// The objective's scores of each micro-batch, one after another.
  std::vector<double> evaluate(std::span<const MicroBatch> batches, const Objective& objective);

  /// These two send this rank's `own` micro-batch alone, if it has one. Row ranks probe together,
  /// and infer each for itself.
  std::vector<Reading> probe(const MicroBatch* own, LossWeights loss_weights, bool sums_gradients);
  std::span<const float> infer(const MicroBatch* own);
  const GenerationCaches& caches() const { return (uncut_ ? *uncut_ : *this).caches_.value(); }
  bool exchanges_rows() const { return exchange_.has_value(); }

  /// In a dry run: what the passes over so many micro-batches of that `size` move.
  std::vector<StepTraffic::Waves> count_traffic(Index micro_batches, BatchSize size);
  Index trained_tokens() const { return trained_tokens_; }
  const std::vector<Extent>& room_for_totals() const { return memory_.room_for_totals(); }

 private:
  using Weights = std::vector<Matrix>;
  using Gradients = std::vector<Accumulator>;
  enum class Purpose { train, evaluate, infer };
  /// A unit, and what it has of the weights and their sums.
  struct UnitAtWork {
    int number;
    const Weights& weights;
    const Gradients& gradients;
  };

  WaveRunner(RankContext& rank, WeightStore& weights, std::optional<GradientStore>& gradients,
             const WaveShape& shape, const Extent& spare_scratch);

  /// Stages this rank's micro-batches, and calls `visit` with each wave and their numbers.
  void for_each_wave(std::span<const MicroBatch> batches,
                     const std::function<void(Wave, std::span<const Index>)>& visit);
  /// Each value comes from one group of row ranks, and is zero on the others. Afterwards all ranks
  /// have all.
  std::vector<double> shared(std::vector<double> values);
  Wave stage_alone(const MicroBatch* batch);

  void forward(Wave wave, Purpose purpose);
  void forward_unit(Wave wave, const UnitAtWork& unit);
  void backward(Wave wave);
  void backward_unit(Wave wave, const UnitAtWork& unit);
  void prefetch_backward(int unit);
  /// False unless the unit is a slice of experts that stay put, in which case it has run them.
  bool exchange_rows(Wave wave, const UnitAtWork& unit, bool is_backward);
  /// False unless the unit is a block that chunks pass in halves, in which case they have.
  bool pass_in_halves(Wave wave, const UnitAtWork& unit, bool is_backward);
  /// For the lane with this place among so many, of which some add their terms together.
  void back_propagate(const UnitAtWork& unit, const Lane& lane, Index place, Index lanes,
                      const ChunkHalf* half = nullptr);

  /// Before `forward`. It leaves the teacher's last hidden rows and the weights of its head.
  void consult_teacher(Wave wave, const Objective& objective);
  /// Calls `use` with each micro-batch at the head, and the teacher's if that was consulted.
  void at_head(Wave wave, const UnitAtWork& head,
               const std::function<void(const StagedBatch&, const HeadPass&)>& use);
  HeadPass head_pass(Wave wave, const StagedBatch& staged, const UnitAtWork& head);
  /// It leaves the balance loss of each micro-batch in `balance_losses_`.
  void start_backward(Wave wave, LossWeights loss_weights);
  double weigh_balance(const StagedBatch& staged, const HeadPass& at, double weight);
  void probe_outputs(Wave wave, const UnitAtWork& unit);

  /// The lanes that kernels run on: all, or none if the rank does not compute.
  std::span<const Lane> computed(Wave wave) const {
    return wave.lanes.first(rank_.computes() ? wave.lanes.size() : 0);
  }
  Compute compute_for(const DeviceBatch& batch) const;
  Pass pass_of(const DeviceBatch& batch, const UnitAtWork& unit) const;
  Pass pass_of(const Lane& lane, const UnitAtWork& unit);
  const Layer& layer_of(const UnitAtWork& unit) const { return *rank_.model.layers[unit.number]; }
  int head_unit() const { return rank_.model.unit_count() - 1; }

  RankContext& rank_;
  WeightStore& weights_;
  std::optional<GradientStore>& gradients_;
  /// The backward pass ends here, since nothing before it is trained.
  int first_trained_unit_;
  WaveMemory memory_;
  std::optional<ExpertExchange> exchange_;
  /// One that has chunks leaves generating to one that has none.
  std::unique_ptr<WaveRunner> uncut_;
  std::optional<GenerationCaches> caches_;
  HostLogits logits_;  ///< Of the last `infer`.

  TermPasses term_passes_;
  HeldTerms held_terms_;
  std::vector<double> balance_losses_;
  std::optional<Probe> probe_;
  WaveRunner* teacher_ = nullptr;
  Wave teachers_wave_;
  const Weights* teachers_head_ = nullptr;  ///< Null unless it was consulted.
  Purpose purpose_ = Purpose::train;        ///< Of the last forward pass.
  Index trained_tokens_ = 0;
};

}  // namespace lockstep
