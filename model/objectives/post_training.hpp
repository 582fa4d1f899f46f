#pragma once

#include "model/core/batch.hpp"

namespace lockstep {

enum class PreferenceLoss { sigmoid, ipo, simpo, orpo, kto };
enum class DistillationLoss { forward, reverse, jsd, minillm };

/// The settings of the objectives after fine-tuning. docs/post-training.md has their formulas.
struct PostTraining {
  Task task = Task::language_model;
  Feedback feedback = Feedback::none;
  double beta = 0;

  PreferenceLoss preference_loss = PreferenceLoss::sigmoid;
  double simpo_gamma = 0;
  double desirable_weight = 1, undesirable_weight = 1;

  DistillationLoss divergence = DistillationLoss::forward;
  double discount = 1;            ///< Of MiniLLM's later rewards.
  double text_weight = 1;         ///< Of MiniLLM's loss on plain text.
  double text_teacher_share = 0;  ///< Of that loss, which is forward KL and not cross-entropy.

  double clip_range = 0;   ///< Of a sampled token's ratio of probabilities.
  double temperature = 1;  ///< Of GRPO's policy and reference.

  bool needs_reference() const {
    if (task == Task::grpo) return beta > 0;
    return task == Task::dpo && preference_loss != PreferenceLoss::simpo &&
           preference_loss != PreferenceLoss::orpo;
  }
  bool is_minillm() const {
    return task == Task::distill && divergence == DistillationLoss::minillm;
  }
};

}  // namespace lockstep
