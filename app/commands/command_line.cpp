#include "app/commands/command_line.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "app/options/parser.hpp"
#include "app/options/print_options.hpp"
#include "app/options/processor_options.hpp"
#include "app/planning/layout.hpp"
#include "app/recipe/recipe.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "app/training/branch.hpp"
#include "app/verify/replayed_run.hpp"

namespace lockstep {
namespace {

constexpr std::size_t any_number = SIZE_MAX;

constexpr auto command_specs = std::to_array<CommandSpec>({
    {Command::train, "--model DIR --data FILE... --out DIR",
     "Train a model, or resume the run in --out", 0, run_train},
    {Command::eval, "--model DIR --data FILE...",
     "Print a model's loss and other metrics on the data", 0, run_eval},
    {Command::generate, "--model DIR [--prompt TEXT... | --data FILE...]",
     "Answer prompts, or chat on a terminal", 0, run_generate},
    {Command::plan, "--model DIR [--ranks N]",
     "Print a layout that fits, with its memory, traffic and step time", 0, nullptr, run_plan},
    {Command::prepare, "--model DIR --data FILE... --out FILE",
     "Tokenise data once into a token file, or print rows with --show", 0, run_prepare},
    {Command::verify, "--model DIR --data FILE... | --replay PATH",
     "Compare a few steps with those of the plainest layout, or of a run's log", 0, run_verify},
    {Command::import_config, "FILE... [--ranks N]",
     "Print a recipe translated from DeepSpeed's JSON or LLaMA-Factory's YAML", any_number, nullptr,
     run_import},
    {Command::inspect, "PATH", "Check a checkpoint, or a run's, and describe it as one JSON object",
     1, nullptr, run_inspect},
    {Command::export_model, "PATH... --out DIR",
     "Write a checkpoint, or the mean of several, as a Hugging Face folder", any_number, nullptr,
     run_export},
    {Command::diff, "A B",
     "Find the first step and the tensors in which two runs or checkpoints differ", any_number,
     nullptr, nullptr, run_diff},
    {Command::report, "RUN... --out FILE",
     "Write one HTML page of the runs' curves, costs and differences", any_number, nullptr,
     run_report},
});

/// Only release 0.1 recorded a recipe without its data rules. Under today's, the run's held-out
/// rows would be others, and it may have trained on those.
void keep_data_rules_of_run(Options& options) {
  if (!options.has("config") || options.on_command_line("data")) return;
  const Path recipe = options.text("config");
  if (recipe.filename() != "recipe.yaml" || !is_present(recipe.parent_path() / "identity.json"))
    return;
  options.assume("data-rules", {{"1"}, "the run's own --data-rules"});
}

}  // namespace

std::span<const CommandSpec> all_commands() { return command_specs; }

const CommandSpec* find_command(std::string_view name) {
  const auto* found = std::ranges::find(command_specs, name, &CommandSpec::name);
  return found == command_specs.end() ? nullptr : found;
}

const OptionList& all_options() {
  return options_declared_by<Recipe, EvalOptions, ProcessorOptions, Layout, LaunchOptions,
                             PrintOptions, RunOptions, BranchOptions, PlanOptions, PrepareOptions,
                             VerifyOptions, ExportOptions, ReportOptions>();
}

Options parse_options(Command command, const std::vector<std::string>& arguments, int processors) {
  const OptionParser parser(all_options(), command);
  Options options(processors, &all_options());
  parser.read_arguments(arguments, find_command(name_of(command))->most_paths, options);
  if (options.has("config")) parser.read_config(options.text("config"), options);
  if (command == Command::train && options.has("from")) inherit_from_origin(parser, options);
  if (only_infers(command)) keep_data_rules_of_run(options);
  if (command != Command::verify || !options.has("replay")) return options;
  const Path run = run_folder_of(options.text("replay"));
  if (!options.has("config")) parser.read_config(run / "recipe.yaml", options);
  const Json record = field_of(read_json_object(run / "identity.json"), "recipe");
  inherit_values(Recipe::declared(), record, options);
  return options;
}

}  // namespace lockstep
