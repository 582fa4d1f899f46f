#include "app/recipe/post_training_recipe.hpp"

#include <fmt/core.h>

#include "app/recipe/recipe.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void declare_preferences(OptionList& list, PostTrainingRecipe& recipe) {
  using namespace value_types;
  PostTraining& post = recipe.post;
  const auto uses = [&](PreferenceLoss loss) {
    return post.task == Task::dpo && post.preference_loss == loss;
  };
  list.add("preference-loss", post.preference_loss,
           choice<PreferenceLoss>({{"sigmoid", PreferenceLoss::sigmoid},
                                   {"ipo", PreferenceLoss::ipo},
                                   {"simpo", PreferenceLoss::simpo},
                                   {"orpo", PreferenceLoss::orpo},
                                   {"kto", PreferenceLoss::kto}}),
           "For dpo: the loss (sigmoid, or kto if each record has one labelled answer)")
      .recorded_if(post.task == Task::dpo);
  list.add("simpo-gamma", post.simpo_gamma, real(Range::not_negative),
           "The margin that SimPO wants")
      .by_default("0.5")
      .recorded_if(uses(PreferenceLoss::simpo));
  list.add("desirable-weight", post.desirable_weight, real(Range::not_negative),
           "KTO's weight on desirable answers")
      .by_default("1")
      .recorded_if(uses(PreferenceLoss::kto));
  list.add("undesirable-weight", post.undesirable_weight, real(Range::not_negative),
           "KTO's weight on the others")
      .by_default("1")
      .recorded_if(uses(PreferenceLoss::kto));
}

void declare_distillation(OptionList& list, PostTrainingRecipe& recipe) {
  using namespace value_types;
  PostTraining& post = recipe.post;
  const ValueType<double> share = real(Range::not_negative, 0, 1, "a number from 0 to 1");
  list.add("teacher", recipe.teacher, model_folder_or_name(),
           "For distill: the frozen model to learn from")
      .compared_by_contents();
  list.add("divergence", post.divergence,
           choice<DistillationLoss>({{"forward", DistillationLoss::forward},
                                     {"reverse", DistillationLoss::reverse},
                                     {"jsd", DistillationLoss::jsd},
                                     {"minillm", DistillationLoss::minillm}}),
           "Forward or reverse KL, GKD's mixture of weight --beta, or MiniLLM's objective")
      .by_default("forward")
      .recorded_if(post.task == Task::distill);
  list.add("on-policy", recipe.on_policy, share,
           "The share of rows whose answers the student samples (0; 1 for minillm)")
      .recorded_if(post.task == Task::distill);
  list.add("teacher-mix", recipe.teacher_mix, real(Range::fraction),
           "The teacher's share in the choice of each sampled token (0; 0.2 for minillm)")
      .recorded_if(recipe.on_policy > 0);
  list.add("discount", post.discount, share, "MiniLLM's discount on the rewards of later tokens")
      .by_default("0.95")
      .recorded_if(post.is_minillm());
  list.add("text-weight", post.text_weight, real(Range::not_negative),
           "MiniLLM's weight on the loss of records that are plain text")
      .by_default("1")
      .recorded_if(post.is_minillm());
  list.add("text-teacher-share", post.text_teacher_share, share,
           "The share of that loss that is forward KL from the teacher, and not cross-entropy")
      .by_default("0.5")
      .recorded_if(post.is_minillm());
}

void declare_policy_gradient(OptionList& list, PostTrainingRecipe& recipe) {
  using namespace value_types;
  PostTraining& post = recipe.post;
  const bool is_grpo = post.task == Task::grpo;
  list.add("group-size", recipe.group_size, whole(2, 1 << 12), "For grpo: answers per prompt")
      .by_default("8")
      .recorded_if(is_grpo);
  list.add("updates-per-sampling", recipe.updates_per_sampling, whole(1, 1 << 10),
           "Updates that a step of grpo makes with its answers")
      .by_default("1")
      .recorded_if(is_grpo)
      .omitted_at_default();
  list.add("clip-range", post.clip_range, real(Range::positive),
           "How far a sampled token's probability may move, as a share of itself")
      .by_default("0.2")
      .recorded_if(is_grpo || post.is_minillm());
  list.add("reward-model", recipe.reward_model, model_folder_or_name(),
           "For grpo: a classifier with one output, whose score is a reward")
      .compared_by_contents();
}

}  // namespace

void PostTrainingRecipe::declare_post_training(OptionList& list) {
  using namespace value_types;
  list.start(Section::post_training);
  const bool has_beta = post.task == Task::dpo || post.task == Task::grpo ||
                        (post.task == Task::distill && post.divergence == DistillationLoss::jsd);
  list.add("beta", post.beta, real(Range::not_negative),
           "As in TRL (0.1 for dpo, 0 for grpo, 0.5 for --divergence jsd)")
      .recorded_if(has_beta);
  list.add("reference", reference, model_folder_or_name(),
           "The frozen model that dpo and grpo compare with (the starting weights)")
      .compared_by_contents();
  list.add("quantize-frozen", quantizes_frozen, choice<bool>({{"none", false}, {"nf4", true}}),
           "How a named reference, teacher or reward model is stored (as --quantize says)")
      .recorded_if(names_frozen_model());
  declare_preferences(list, *this);
  declare_distillation(list, *this);
  declare_policy_gradient(list, *this);
}

void PostTrainingRecipe::resolve_feedback(Feedback feedback) {
  post.feedback = feedback;
  if (post.task != Task::dpo || feedback != Feedback::labels) return;
  if (chooses_preference_loss) post.preference_loss = PreferenceLoss::kto;
  if (post.preference_loss == PreferenceLoss::kto) return;
  throw InputError(
      "--preference-loss: expected kto, since each record has one labelled answer; the other "
      "losses need records with \"chosen\" and \"rejected\"");
}

}  // namespace lockstep
