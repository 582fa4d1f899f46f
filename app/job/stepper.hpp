#pragma once

#include <cmath>

#include "app/job/guide.hpp"
#include "io/checkpoint/manifest.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

/// What changes from one step of a recipe to the next.
struct StepSettings {
  double rate = 0;
  double clip_factor = 1;  ///< On the recipe's limit for the norm.
  std::optional<double> loss_scale = {};
  double spike_norm = INFINITY;  ///< A gradient norm over this skips the update.
};

struct TakenStep : StepResult {
  StepSettings settings = {};
  Index examples = 0;
  bool was_spike = false;
  Index tokens = 0;
  double operations = 0;
  double seconds_reading = 0;  ///< This rank's, for the rows of the next step.
  Levels levels_before = {};
  std::vector<MicroBatch> batches = {};
  std::string samples = {};  ///< Both as in `GuidedRows`.
  std::optional<std::uint64_t> reward_hash = {};
};

/// Takes an engine through the steps of a recipe: their rows, dropout, rates and loss scales. All
/// of them follow from the recipe and from results that the ranks share, so every rank has its own.
class Stepper {
 public:
  /// Collective.
  Stepper(const Communicator& world, const Inputs& inputs, Engine& engine, const Progress& origin);

  /// Collective, with the rules of `Engine::compute_gradients` and `apply_update`. It calls
  /// `before_update` between the two, also in a step that makes no update. Throws on all ranks if
  /// its rows are bad, and a `Divergence` if a value is not finite and no loss scale can fall
  /// further. The step then does not count.
  TakenStep take_step(const std::function<void()>& after_previous,
                      const std::function<void()>& before_update);

  /// The step that is being taken, or else the last one.
  Index step() const { return step_; }
  bool ends_epoch() const { return order_.position_after(step_).row == 0; }
  double epochs() const { return order_.epochs_after(step_); }
  DataPosition last_position() const { return order_.position_after(recipe_.steps); }
  Progress progress() const {
    return {step_, engine_.updates(), order_.position_after(step_), loss_scale_, levels_};
  }
  /// Collective, and the last update must be complete.
  std::span<const MicroBatch> next_batches();
  Guide& guide() { return guide_; }
  double loss_scale() const { return loss_scale_ ? loss_scale_->scale : 1; }

 private:
  /// Collective. A step may begin while an update still communicates, so ranks read its rows, and
  /// agree on any error in them, during the step before.
  void read_next_rows();
  TakenStep begin_step();
  void compute(TakenStep& taken, const std::function<void()>& after_previous);
  void update(const TakenStep& taken);
  /// All but the last of the updates that a step makes with the same samples.
  void make_early_updates(TakenStep& taken);
  StepSettings settings() const;
  /// Moves the loss scale and the levels on, unless the step has diverged.
  void record_outcome(const TakenStep& taken);
  void advance_loss_scale(bool overflowed);
  void refuse_divergence(const TakenStep& taken);

  const Communicator& world_;
  const Recipe& recipe_;
  const Model& model_;
  const Dataset& data_;
  Engine& engine_;
  DataOrder order_;
  Index step_;
  std::optional<LossScale> loss_scale_;
  Levels levels_;
  Guide guide_;
  GuidedRows next_;
  bool is_next_guided_ = false;
  bool has_updated_in_step_ = false;
  double seconds_reading_ = 0;
  Index next_examples_ = 0;
  std::exception_ptr next_failure_;
};

}  // namespace lockstep
