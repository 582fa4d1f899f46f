#include "app/training/outlook.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/terminal/console.hpp"
#include "app/terminal/figures.hpp"

namespace lockstep {
namespace {

std::string outlook_on_steps(const Inputs& inputs, const Progress& origin) {
  const Recipe& recipe = inputs.recipe;
  DataOrder order = inputs.data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  order.continue_from(origin.step, origin.data);
  const double epochs = order.epochs_after(recipe.steps);
  const auto rows = static_cast<double>(inputs.data.rows());
  const double tokens = epochs * static_cast<double>(inputs.data.counts().tokens);
  return fmt::format(
      "length: {}{} of {}, in micro-batches of {}: {:.3g} epoch{}{}", counted(recipe.steps, "step"),
      origin.step > 0 ? fmt::format(" ({} left)", recipe.steps - origin.step) : "",
      counted(std::min(recipe.global_batch, static_cast<Index>(rows)), "row"),
      recipe.micro_batch_tokens > 0
          ? counted(recipe.micro_batch_tokens, "token")
          : std::to_string(std::min(recipe.micro_batch, recipe.global_batch)),
      epochs, epochs == 1 ? "" : "s",
      recipe.task == Task::grpo ? fmt::format(", with {} answers to each prompt", recipe.group_size)
      : recipe.samples()        ? ""
                                : fmt::format(", about {} tokens", rounded_count(tokens)));
}

std::string outlook_on_curve(const Schedule& schedule, Index last_on_curve, Index steps) {
  if (schedule.decay == Decay::inverse_sqrt) {
    return fmt::format("falls as an inverse square root, to {:.2g} at step {}",
                       schedule.rate(last_on_curve, steps), last_on_curve);
  }
  if (!schedule.curve_follows_length()) return "stays";
  return fmt::format("falls {} to {:g} at step {}",
                     schedule.decay == Decay::cosine ? "along a cosine" : "linearly",
                     schedule.end(), schedule.span.value_or(steps));
}

std::string outlook_on_rate(const Recipe& recipe) {
  const Schedule& schedule = recipe.schedule;
  const Index last_on_curve = recipe.steps - schedule.cooldown.steps;
  std::string text = schedule.warmup_steps > 0 ? fmt::format("rises to {:g} in {}", schedule.peak,
                                                             counted(schedule.warmup_steps, "step"))
                                               : fmt::format("starts at {:g}", schedule.peak);
  text += schedule.warmup_steps > std::min(last_on_curve, recipe.steps - 1)
              ? fmt::format(", but gets only to {:.3g}",
                            schedule.rate(std::min(last_on_curve + 1, recipe.steps), recipe.steps))
              : " and " + outlook_on_curve(schedule, last_on_curve, recipe.steps);
  if (schedule.cooldown.steps > 0) {
    text += fmt::format("; after step {} it decays, to {:.2g} in the last step", last_on_curve,
                        schedule.rate(recipe.steps, recipe.steps));
  }
  if (schedule.epoch_factor != 1)
    text += fmt::format("; each epoch multiplies it by {:g}", schedule.epoch_factor);
  return "learning rate: " + text;
}

/// `plan` measures the layers instead, which takes memory that a run may not have.
double expected_step_seconds(const RunPlan& plan, double peak_flops) {
  Resources resources = plan.resources();
  const double usual_share_of_peak = resources.has_gpu ? 0.5 : 0.75;
  if (!resources.rates[Rate::compute] && peak_flops > 0)
    resources.rates[Rate::compute] = usual_share_of_peak * peak_flops / plan.ranks();
  const Demand& demand = plan.demand();
  return Planner(demand.work, demand.micro_batches, resources, demand.mean_pass)
      .step_time(plan.placement())
      .total();
}

std::string outlook_on_time(Run& run, const Progress& origin, double peak_flops) {
  const RunOptions& options = run.options();
  const Index steps = run.job().inputs().recipe.steps;
  const bool stops_early = options.stop_after > 0 && options.stop_after < steps;
  const Index left = std::max<Index>((stops_early ? options.stop_after : steps) - origin.step, 0);
  const double each = expected_step_seconds(run.job().plan(), peak_flops);
  std::string text =
      fmt::format("time: roughly {}, at an estimated {} a step",
                  as_rough_time(each * static_cast<double>(left)), as_rough_time(each));
  if (stops_early) text += fmt::format("; this job stops after step {}", options.stop_after);
  if (options.time_limit)
    text += "; its time limit is " + as_rough_time(options.time_limit->count());
  return text;
}

std::string how_often(const Cadence& every) {
  if (every.each_epoch) return "after each epoch";
  if (every.steps == 1) return "after each step";
  if (!every.is_set()) return "at the end";
  return fmt::format("every {} and at the end",
                     every.steps > 0 ? counted(every.steps, "step") : as_rough_time(every.seconds));
}

std::string outlook_on_saves(const RunOptions& options) {
  const std::string kept = options.keep > 0 ? fmt::format("the newest {}", options.keep) : "all";
  return fmt::format("checkpoints: {}; the model{} goes to {}",
                     options.save_every.is_set()
                         ? fmt::format("{}, keeping {}", how_often(options.save_every), kept)
                         : "only if the run is stopped",
                     options.best_metric.empty() ? "" : " with the best " + options.best_metric,
                     (options.folder / "model").string());
}

}  // namespace

void describe_outlook(Run& run, const Progress& origin, double peak_flops) {
  const Inputs& inputs = run.job().inputs();
  say(outlook_on_steps(inputs, origin));
  say(outlook_on_rate(inputs.recipe));
  say(outlook_on_time(run, origin, peak_flops));
  say(inputs.eval_data ? "evaluation: " + how_often(run.options().eval_every)
                       : "evaluation: none; --eval-data or --eval-fraction would add it");
  say(outlook_on_saves(run.options()));
}

}  // namespace lockstep
