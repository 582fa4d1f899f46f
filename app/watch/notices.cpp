#include "app/watch/notices.hpp"

#include <fmt/core.h>

namespace lockstep {

std::vector<Notice> notices_of(const TakenStep& taken, const Progress& after,
                               const Inputs& inputs) {
  std::vector<Notice> all;
  const Recipe& recipe = inputs.recipe;
  const double chance = inputs.model.objective->chance_loss();
  if (after.step == 1 && taken.loss > chance + std::max(1.0, chance / 4)) {
    all.push_back(
        {"first_loss",
         fmt::format("the first loss is {:.4g}, and guessing would give {:.3g}; check that "
                     "weights, tokenizer and template belong together, as with prepare "
                     "--show",
                     taken.loss, chance)});
  }

  const auto& [loss, norm] = taken.levels_before;
  if (loss.is_spike(taken.loss, 1.25)) {
    all.push_back({"loss_spike", fmt::format("the loss spikes to {:.4g} from about {:.4g}",
                                             taken.loss, loss.mean)});
  }
  if (taken.was_spike || norm.is_spike(taken.gradient_norm, 3)) {
    all.push_back(
        {"gradient_spike",
         fmt::format("the gradient norm spikes to {:.4g} from about {:.4g}{}", taken.gradient_norm,
                     norm.mean, taken.was_spike ? ", so the step makes no update" : "")});
  }

  const bool is_reminder = after.step == 5 || after.step % 100 == 0 || after.step == recipe.steps;
  if (is_reminder && after.levels.gradient_norm.steps == 0 &&
      taken.metrics.has("reward_deviation") && taken.metrics.value("reward_deviation") == 0) {
    all.push_back({"equal_rewards",
                   "nothing has been learned, since the answers of each group had equal rewards in "
                   "every step; read them in the run's folder samples"});
  }

  const double scale = after.loss_scale ? after.loss_scale->scale : 0;
  const bool has_fallen = scale < taken.settings.loss_scale.value_or(0);
  if (has_fallen && scale <= std::max(64.0, 8 * recipe.loss_scaling.floor)) {
    all.push_back({"loss_scale",
                   fmt::format("the loss scale has fallen to {}, and the run ends below {}; the "
                               "model may need --precision bf16 or a lower --lr",
                               scale, recipe.loss_scaling.floor)});
  }
  return all;
}

}  // namespace lockstep
