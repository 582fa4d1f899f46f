#pragma once

#include "app/job/rollouts.hpp"

namespace lockstep {

/// Does what a task after fine-tuning needs before the passes that train: it samples, rewards, and
/// asks the frozen models. All ranks end with the same micro-batches, whatever the layout.
class Guide {
 public:
  Guide(const Communicator& world, const Inputs& inputs, Engine& engine)
      : inputs_(inputs),
        recipe_(inputs.recipe),
        engine_(engine),
        rollouts_(world, inputs, engine) {}

  /// Collective, and the last update must be complete. `batches` are those that `data` gives for
  /// the rows of one step. A `step` of 0 is an evaluation.
  GuidedRows prepare(const Dataset& data, std::vector<MicroBatch> batches, Index step);

 private:
  std::vector<std::vector<float>> log_probabilities(ModelRole role,
                                                    std::span<const MicroBatch> batches);
  void require_known_tokens(const Dataset& data, std::span<const MicroBatch> batches) const;
  double kto_baseline(std::span<const MicroBatch> batches);
  void guide_minillm(std::span<MicroBatch> batches, bool trains);

  const Inputs& inputs_;
  const Recipe& recipe_;
  Engine& engine_;
  Rollouts rollouts_;
};

}  // namespace lockstep
