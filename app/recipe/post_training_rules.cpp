// The rules that relate a task after fine-tuning to the other options, and its own defaults.
#include <fmt/core.h>

#include "app/recipe/recipe.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

class PostTrainingRules {
 public:
  PostTrainingRules(const Options& options, Command command, Recipe& recipe)
      : options_(options), command_(command), recipe_(recipe), post_(recipe.post) {}

  void settle() {
    // A run's recipe also serves to generate with its model, which is then a language model.
    if (command_ == Command::generate && !has_classifier_head(recipe_.task))
      return recipe_.forget_task();
    post_.task = recipe_.task;
    settle_preferences();
    settle_distillation();
    settle_groups();
    settle_frozen_models();
    if (is_post_training(post_.task)) take_defaults_of_task();
  }

 private:
  bool is(Task task) const { return post_.task == task; }

  /// An option that decides nothing would be ignored without a word. One from a config file gives
  /// way if the command line has overruled `by`, which it belongs to.
  void require(const char* name, bool applies, const char* need, const char* by = "task") const {
    if (applies || !options_.has(name)) return;
    const bool is_overruled = options_.on_command_line(by) || options_.on_command_line("task");
    if (is_overruled && !options_.on_command_line(name)) return;
    throw InputError(fmt::format("--{} needs {}", name, need));
  }

  void settle_preferences() {
    require("preference-loss", is(Task::dpo), "--task dpo");
    recipe_.chooses_preference_loss = !options_.has("preference-loss");
    const auto uses = [&](PreferenceLoss loss) {
      return is(Task::dpo) && post_.preference_loss == loss;
    };
    require("simpo-gamma", uses(PreferenceLoss::simpo), "--preference-loss simpo",
            "preference-loss");
    for (const char* name : {"desirable-weight", "undesirable-weight"})
      require(name, uses(PreferenceLoss::kto), "--preference-loss kto", "preference-loss");
    if (!is(Task::dpo)) return;
    if (!options_.has("beta")) post_.beta = 0.1;
    if (post_.beta == 0 && !uses(PreferenceLoss::orpo)) options_.reject("beta", "a number above 0");
  }

  void settle_divergence() {
    if (!options_.has("divergence") && options_.has("beta")) {
      post_.divergence = post_.beta == 0   ? DistillationLoss::forward
                         : post_.beta == 1 ? DistillationLoss::reverse
                                           : DistillationLoss::jsd;
    } else {
      require("beta", post_.divergence == DistillationLoss::jsd, "--divergence jsd", "divergence");
    }
    if (post_.divergence != DistillationLoss::jsd) {
      post_.beta = post_.divergence == DistillationLoss::forward ? 0 : 1;
    } else if (!options_.has("beta")) {
      post_.beta = 0.5;
    } else if (post_.beta == 0 || post_.beta >= 1) {
      options_.reject("beta", "a number between 0 and 1");
    }
  }

  void settle_distillation() {
    for (const char* name : {"teacher", "divergence", "on-policy"})
      require(name, is(Task::distill), "--task distill");
    for (const char* name : {"discount", "text-weight", "text-teacher-share"})
      require(name, post_.is_minillm(), "--divergence minillm", "divergence");
    if (!is(Task::distill)) {
      recipe_.teacher.clear();
      recipe_.on_policy = 0;
    } else if (recipe_.teacher.empty() && command_ != Command::prepare) {
      throw InputError("--task distill needs --teacher, the model to learn from");
    } else {
      settle_divergence();
    }
    if (post_.is_minillm()) {
      if (options_.has("on-policy") && recipe_.on_policy != 1)
        options_.reject("on-policy", "1, since MiniLLM samples every answer");
      recipe_.on_policy = 1;
      if (!options_.has("teacher-mix")) recipe_.teacher_mix = 0.2;
    }
    require("teacher-mix", recipe_.on_policy > 0, "--on-policy above 0", "on-policy");
    if (recipe_.on_policy == 0) recipe_.teacher_mix = 0;
  }

  void settle_groups() {
    for (const char* name : {"group-size", "updates-per-sampling", "reward-model"})
      require(name, is(Task::grpo), "--task grpo");
    require("clip-range", is(Task::grpo) || post_.is_minillm(),
            "--task grpo or --divergence minillm", "divergence");
    require("beta", is(Task::dpo) || is(Task::distill) || is(Task::grpo),
            "--task dpo, distill or grpo");
    if (is(Task::grpo)) return;
    recipe_.reward_model.clear();
    recipe_.group_size = recipe_.updates_per_sampling = 1;
  }

  void settle_frozen_models() {
    if (is(Task::dpo)) {
      require("reference", post_.needs_reference(),
              "a --preference-loss that has one: sigmoid, ipo or kto", "preference-loss");
    } else {
      require("reference", post_.needs_reference(),
              "--task dpo, or --task grpo and a --beta above 0", "beta");
    }
    if (!post_.needs_reference()) recipe_.reference.clear();

    require("quantize-frozen", recipe_.names_frozen_model(),
            "--reference, --teacher or --reward-model");
    if (command_ == Command::eval && post_.needs_reference() && recipe_.reference.empty())
      return compare_with_start_of_run();
    if (!recipe_.names_frozen_model()) return;
    if (!options_.has("quantize-frozen")) recipe_.quantizes_frozen = recipe_.quantizes == true;
    // Without LoRA, they are all that is frozen.
    if (!only_infers(command_) && recipe_.lora.rank == 0 && recipe_.quantizes == true)
      recipe_.quantizes.reset();
  }

  /// `eval --config run/recipe.yaml --model run/model` compares with what the run began with, and
  /// an adapter alone with its base.
  void compare_with_start_of_run() {
    if (const std::optional<std::string> start = options_.overruled("model")) {
      const bool began_with_adapter =
          options_.has("adapter") && !options_.on_command_line("adapter");
      recipe_.reference = began_with_adapter ? options_.text("adapter") : *start;
      recipe_.reference_is_random = options_.has("init") && options_.text("init") == "random";
      recipe_.quantizes_frozen = options_.has("quantize") && options_.text("quantize") == "nf4";
    } else if (!recipe_.adapter.empty() && !options_.has("adapter")) {
      recipe_.reference = recipe_.model;
    }
  }

  void take_defaults_of_task() {
    if (!options_.has("lr") && !is(Task::distill))
      recipe_.schedule.peak = is(Task::reward) ? 1e-4 : 1e-6;
    // Dropout would part the policy from its reference and from its own samples.
    if (!options_.has("dropout")) recipe_.drops = false;
    if (!options_.has("lora-dropout")) recipe_.lora.dropout = 0;
    if (!recipe_.samples()) return;

    Sampling& sampling = recipe_.sampling;
    if (!options_.has("temperature"))
      sampling.temperature = is(Task::grpo) || post_.is_minillm() ? 1 : 0.9;
    if (sampling.temperature == 0 && (is(Task::grpo) || post_.is_minillm()))
      options_.reject("temperature", "a number above 0, since this task learns from chance");
    if (is(Task::grpo)) post_.temperature = sampling.temperature;
    if (!options_.has("max-new-tokens") && is(Task::grpo)) recipe_.most_new_tokens = 256;
    if (is(Task::grpo) && !options_.has("micro-batch") && !options_.has("micro-batch-tokens")) {
      recipe_.micro_batch = 0;
      recipe_.micro_batch_tokens = 2048;
    }
    if (!options_.has("generate-batch")) recipe_.generation_batch = 32;
    recipe_.samples_in_steps = true;
  }

  const Options& options_;
  Command command_;
  Recipe& recipe_;
  PostTraining& post_;
};

}  // namespace

void settle_post_training(const Options& options, Command command, Recipe& recipe) {
  PostTrainingRules(options, command, recipe).settle();
}

}  // namespace lockstep
