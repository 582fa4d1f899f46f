#pragma once

#include <optional>
#include <string>

#include "app/options/options.hpp"
#include "model/objectives/post_training.hpp"

namespace lockstep {

struct Recipe;

/// The part of a recipe that says how preferences, a teacher or rewards become a loss.
struct PostTrainingRecipe {
  PostTraining post;
  bool chooses_preference_loss = false;  ///< The data decides it.

  /// Frozen models, by folder or name. With no reference, the starting weights are that.
  std::string reference, teacher, reward_model;
  bool quantizes_frozen = false;
  bool reference_is_random = false;  ///< It is where a run with `--init random` began.

  double on_policy = 0;    ///< The share of rows whose answers the student samples.
  double teacher_mix = 0;  ///< The teacher's share of each sampled token's distribution.
  Index group_size = 0;
  Index updates_per_sampling = 1;

  void declare_post_training(OptionList& list);
  /// Whether each step samples answers from the model that it trains.
  bool samples() const { return post.task == Task::grpo || on_policy > 0; }
  bool names_frozen_model() const {
    return !reference.empty() || !teacher.empty() || !reward_model.empty();
  }
  /// Once the data is read. Refuses a loss that needs other records.
  void resolve_feedback(Feedback feedback);
};

/// Comes before the rules for data and training, since a task has defaults of its own for them.
void settle_post_training(const Options& options, Command command, Recipe& recipe);

}  // namespace lockstep
