#include "app/training/branch.hpp"

#include <fmt/core.h>

#include "app/inputs/identity.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "io/run/run_folder.hpp"

namespace lockstep {
namespace {

/// These decide nothing but the rates.
bool shapes_schedule(const std::string& name) {
  const Option* option = Recipe::declared().find(name);
  // The rate's peak and the epochs' factor also scale what is not in `Schedule::rate`.
  return name == "steps" || (option != nullptr && option->section == Section::schedule &&
                             name != "lr" && name != "lr-epoch-factor");
}

Recipe recipe_as_recorded(const Json& record) {
  Options options;
  OptionParser(Recipe::declared(), Command::train).read_record(record, "its recipe", options);
  return options.read<Recipe>();
}

std::optional<Index> first_other_rate(const TrainingRecipe& one, const TrainingRecipe& other,
                                      Index last_step) {
  for (Index step = 1; step <= last_step; ++step) {
    if (one.schedule.rate(step, one.steps) != other.schedule.rate(step, other.steps)) return step;
  }
  return std::nullopt;
}

Json recorded_branch(const std::vector<Json>& jobs) {
  return jobs.empty() ? Json() : field_of(jobs.front(), "from");
}

/// Keeps the curve so far as it was drawn, whatever the new length is.
void keep_curve(const Json& record, Options& options) {
  const Recipe origin = recipe_as_recorded(record);
  const Schedule& schedule = origin.schedule;
  if (!options.on_command_line("warmup-ratio"))
    options.overrule("warmup-steps", std::to_string(schedule.warmup_steps));
  if (!options.has("warmup-from")) options.add("warmup-from", {Json(schedule.start_share).dump()});
  if (options.on_command_line("lr-schedule")) return;
  if (schedule.curve_follows_length())
    options.overrule("schedule-steps", std::to_string(schedule.span.value_or(origin.steps)));
  if (!options.has("lr-schedule") || options.text("lr-schedule") == "constant")
    options.overrule("lr-schedule", "wsd");
}

}  // namespace

void BranchOptions::declare(OptionList& list) {
  list.start(Section::schedule);
  list.add("from", from, value_types::text("PATH"),
           "Begin from another run's checkpoint, with its optimizer's state and its recipe; "
           "--decay-steps then start at once")
      .only_for({Command::train});
}

std::optional<Branch> Branch::find(const Options& options, const std::vector<Json>& jobs) {
  const std::string typed = options.read<BranchOptions>().from;
  const Path path =
      typed.empty() ? Path() : (absolute(Path(typed)) / "").lexically_normal().parent_path();
  const Json recorded = recorded_branch(jobs);
  if (!jobs.empty() && !typed.empty() && field_of(recorded, "path") != printable(path.string())) {
    throw InputError(fmt::format(
        "--from: {} already holds a run that did not begin from {}. Choose another --out, or "
        "resume that run with its recipe.yaml as --config and no --from",
        options.text("out"), typed));
  }
  const Json checkpoint = field_of(recorded, "checkpoint");
  if (checkpoint.is_string()) return Branch{path, checkpoint.get<std::string>()};
  if (typed.empty()) return std::nullopt;
  return in_context("--from", [&] { return Branch{path, Checkpoints::find(path)}; });
}

void Branch::require_work_after(const Manifest& origin, const TrainingRecipe& recipe,
                                Index stop_after) {
  const Index step = origin.progress.step;
  const Schedule& schedule = recipe.schedule;
  if (recipe.steps <= step) {
    throw InputError(fmt::format(
        "--from: the checkpoint is of step {}, so a run of {} steps has none left. Give "
        "--decay-steps N alone, or more --steps or --epochs, which count from the start",
        step, recipe.steps));
  }
  if (stop_after > 0 && stop_after <= step) {
    throw InputError(fmt::format("--stop-after: expected a step after {}, that of --from, found {}",
                                 step, stop_after));
  }
  if (schedule.cooldown.steps > 0 && step > schedule.warmup_steps &&
      schedule.rate(step + 1, recipe.steps) <= schedule.end()) {
    throw InputError(fmt::format(
        "--from: by step {} the rate has fallen to {:g}, so nothing is left to decay. Take an "
        "earlier checkpoint",
        step, schedule.end()));
  }
}

std::vector<std::string> Branch::differences_from(const Manifest& origin, const Json& identity,
                                                  const TrainingRecipe& recipe) {
  const Json& record = origin.identity.at("recipe");
  const Recipe trunk = recipe_as_recorded(record);
  const std::optional<Index> step = first_other_rate(trunk, recipe, origin.progress.step);
  std::vector<std::string> all;
  if (const Index start = trunk.steps - trunk.schedule.cooldown.steps; step > start)
    all.push_back(fmt::format("its own decay began after step {}", start));
  if (step) all.push_back(fmt::format("step {} would have had another rate", *step));
  for (const IdentityChange& change : changes_between(origin.identity, identity)) {
    if (!step && change.part == "recipe" && shapes_schedule(change.name)) continue;
    all.push_back(fmt::format("{} was {} and is {}", change.label(),
                              IdentityChange::shown(change.before),
                              IdentityChange::shown(change.now)));
  }
  return all;
}

Json Branch::record(const Manifest& origin, bool has_same_recipe) const {
  return {{"path", printable(path.string())},
          {"checkpoint", printable(checkpoint.string())},
          {"step", origin.progress.step},
          {"digest", in_hex(origin.digest())},
          {"same_recipe", has_same_recipe}};
}

void inherit_from_origin(const OptionParser& parser, Options& options) {
  // Once the branch has begun, its origin may be gone.
  const RunRecord own = RunRecord::read(options.text("out"));
  const Branch branch = Branch::find(options, own.jobs).value();
  Json record;
  Index step = 0;
  if (own.jobs.empty()) {
    const Manifest origin = in_context("--from", [&] { return Manifest::read(branch.checkpoint); });
    record = origin.identity.at("recipe");
    step = origin.progress.step;
  } else {
    record = own.jobs.front().at("identity").at("recipe");
    step = recorded_branch(own.jobs).at("step");
  }
  const bool has_own_length =
      options.on_command_line("steps") || options.on_command_line("epochs") ||
      (!options.on_command_line("decay-steps") && (options.has("steps") || options.has("epochs")));
  const bool decays = options.has("decay-steps");
  const bool has_new_decay = options.on_command_line("decay-steps") || (decays && !has_own_length);
  if (!options.has("config")) parser.read_record(record, "the recipe of --from", options);
  inherit_values(Recipe::declared(), record, options);
  if (has_new_decay || options.on_command_line("decay-ratio")) keep_curve(record, options);
  if (!has_new_decay) return;
  const Index decay_steps = options.read<Recipe>({"decay-steps"}).schedule.cooldown.steps;
  if (!has_own_length) options.overrule("steps", std::to_string(step + decay_steps));
}

}  // namespace lockstep
