#include "app/export/reproduction.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "app/export/quoting.hpp"
#include "app/inputs/identity.hpp"
#include "io/checkpoint/checkpoints.hpp"

namespace lockstep {
namespace {

/// A run that takes some of the steps again.
struct RepeatedRun {
  std::string folder;
  std::vector<RecipeStage> stages;
  std::set<Index> stops = {};

  bool passes_through(const StepHistory& history) const {
    if (history.stages.size() > stages.size()) return false;
    for (std::size_t i = 0; i < history.stages.size(); ++i) {
      const RecipeStage& theirs = history.stages[i];
      const bool ends_alike = i + 1 == history.stages.size()
                                  ? theirs.last_step <= stages[i].last_step
                                  : theirs.last_step == stages[i].last_step;
      if (!ends_alike || theirs.branched_from != stages[i].branched_from ||
          !changes_between(theirs.identity, stages[i].identity).empty()) {
        return false;
      }
    }
    return !stops.contains(history.step);
  }
};

/// Those that this release declares come first, in the order of `recipe.yaml`.
std::vector<std::string> names_in_order(const Json& recipe) {
  std::vector<std::string> names;
  for (const Option& option : Recipe::declared()) {
    if (recipe.contains(option.name)) names.push_back(option.name);
  }
  for (const auto& field : recipe.items()) {
    if (std::ranges::count(names, field.key()) == 0) names.push_back(field.key());
  }
  return names;
}

std::vector<std::string> typed_options(const RecipeStage& stage) {
  const Json& recipe = stage.identity.at("recipe");
  std::vector<std::string> lines;
  Json in_config;
  for (const std::string& name : names_in_order(recipe)) {
    if (name == "reward-program") {
      lines.push_back(fmt::format(R"(--reward-command "${{{}:?}}")", reward_variable));
      continue;
    }
    const Json& value = recipe.at(name);
    std::vector<std::string> texts;
    for (const Json& item : value)
      texts.push_back(item.is_string() ? item.get<std::string>() : item.dump());
    // The command line would take such a value for an option.
    const bool looks_like_option =
        std::ranges::any_of(texts, [](const auto& text) { return text.starts_with("--"); });
    // With no --config, a branch would inherit the options that its recipe leaves out.
    if (looks_like_option || (name == "steps" && !stage.branched_from.empty())) {
      in_config[name] = value;
      continue;
    }
    for (const std::string& text : texts)
      lines.push_back(shell_word("--" + name) + " " + shell_word_from_home(text));
  }
  if (!in_config.is_null())
    lines.push_back(fmt::format("--config <(printf %s {})", shell_word(in_config.dump())));
  return lines;
}

std::string training_command(const RecipeStage& stage, const std::set<Index>& stops,
                             std::string run_options) {
  const Json& recipe = stage.identity.at("recipe");
  if (stops.size() > 1) {
    run_options += R"( --stop-after "$step")";
  } else if (field_of(recipe, "steps") != stage.last_step) {
    run_options += fmt::format(" --stop-after {}", stage.last_step);
  }
  std::string command = fmt::format("lockstep train {} \\\n    {}\n", run_options,
                                    fmt::join(typed_options(stage), " \\\n    "));
  if (stops.size() == 1) return command;
  return fmt::format("for step in {}; do\n  {}done\n", fmt::join(stops, " "), command);
}

std::string training_commands(const RepeatedRun& run) {
  std::string commands;
  Index done = 0;
  for (const RecipeStage& stage : run.stages) {
    std::string options = "--out " + run.folder;
    if (run.stops.size() > 1) options += " --keep all";
    if (!stage.branched_from.empty())
      options += " --from " + shell_word_from_home(stage.branched_from);
    if (done > 0 || !stage.branched_from.empty()) options += " --allow-recipe-change";
    std::set<Index> stops(run.stops.upper_bound(done), run.stops.upper_bound(stage.last_step));
    stops.insert(stage.last_step);
    commands += training_command(stage, stops, options);
    done = stage.last_step;
  }
  return commands;
}

}  // namespace

std::string commands_reproducing(const std::vector<StepHistory>& steps,
                                 const std::string& export_options) {
  std::vector<RepeatedRun> runs;
  std::vector<std::string> checkpoints;
  for (const StepHistory& history : std::vector(steps.rbegin(), steps.rend())) {
    auto run = std::ranges::find_if(
        runs, [&](const RepeatedRun& each) { return each.passes_through(history); });
    if (run == runs.end()) {
      const std::string number = runs.empty() ? "" : fmt::format("-{}", runs.size() + 1);
      run = runs.insert(runs.end(), {"reproduced" + number, history.stages});
    }
    run->stops.insert(history.step);
    checkpoints.insert(checkpoints.begin(), Checkpoints(run->folder).of_step(history.step));
  }
  std::string commands;
  for (const RepeatedRun& run : runs) commands += training_commands(run);
  return commands + fmt::format("lockstep export {} \\\n    {}\n",
                                fmt::join(checkpoints, " \\\n    "), export_options);
}

}  // namespace lockstep
