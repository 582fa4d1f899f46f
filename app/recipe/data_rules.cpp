// The rules that relate the options of a recipe's data to each other. Where two options exclude
// each other, the one on the command line wins over the one in a config file.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "app/options/processor_options.hpp"
#include "app/recipe/data_recipe.hpp"
#include "app/recipe/template_options.hpp"
#include "io/data/data_paths.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

void settle_text_or_pair(const Options& options, RecordFormat& format) {
  const bool names_pair = !format.prompt_field.empty() || !format.response_field.empty();
  if (format.text_field.empty() || !names_pair) return;
  const bool typed_pair =
      options.on_command_line("prompt-field") || options.on_command_line("response-field");
  if (typed_pair == options.on_command_line("text-field"))
    throw InputError("--text-field cannot be combined with --prompt-field or --response-field");
  if (typed_pair) {
    format.text_field = "";
  } else {
    format.prompt_field = format.response_field = "";
  }
}

void settle_columns(const Options& options, RecordFormat& format) {
  if (format.columns.empty()) return;
  for (const char* name : {"text-field", "prompt-field", "response-field"}) {
    if (!options.has(name)) continue;
    if (options.on_command_line(name) == options.on_command_line("columns"))
      throw InputError(fmt::format("--columns cannot be combined with --{}", name));
    if (options.on_command_line(name)) return format.columns.clear();
  }
  format.text_field = format.prompt_field = format.response_field = "";
}

/// An option of the other task would be ignored without a word.
void refuse_other_task(const Options& options, const DataRecipe& recipe, bool classifies) {
  for (const char* name : {"label-field", "pair-field", "labels"}) {
    if (!classifies && options.has(name))
      throw InputError(fmt::format("--{} needs --task classify", name));
  }
  for (const char* name :
       {"prompt-field", "response-field", "columns", "max-prompt-len", "cut", "pack"}) {
    const bool is_set = name == std::string_view("pack") ? recipe.pack : options.has(name);
    if (classifies && is_set) throw InputError(fmt::format("--{} needs --task lm", name));
  }
}

void expand(const std::string& option, std::vector<Path>& paths, DataUse use,
            const RecordFormat& format) {
  const std::vector<std::string> names(paths.begin(), paths.end());
  paths = in_context("--" + option, [&] {
    return files_of(expand_data_paths(names, use, format.encoding.follows_first_release));
  });
}

void settle_evaluation(const Options& options, DataRecipe& recipe) {
  if (recipe.eval_data.empty()) return;
  if (recipe.eval_fraction > 0) {
    if (options.on_command_line("eval-data") == options.on_command_line("eval-fraction"))
      throw InputError("give either --eval-data or --eval-fraction, not both");
    if (options.on_command_line("eval-fraction")) return recipe.eval_data.clear();
  }
  recipe.eval_fraction = 0;
  expand("eval-data", recipe.eval_data, DataUse::evaluation, recipe.format);
}

/// Whether `data` comes from a config file that is a recipe to train by.
bool has_training_data(const Options& options) {
  const auto is_in_file = [&](const char* name) {
    return options.has(name) && !options.on_command_line(name);
  };
  return is_in_file("data") &&
         std::ranges::any_of(
             std::array{"eval-data", "eval-fraction", "steps", "epochs", "lr", "out"}, is_in_file);
}

void take_held_out_data(const Options& options, DataRecipe& recipe) {
  settle_evaluation(options, recipe);
  if (recipe.eval_fraction > 0)
    return expand("data", recipe.data, DataUse::training, recipe.format);
  if (recipe.eval_data.empty()) {
    throw InputError(
        fmt::format("{} is a recipe to train by, and holds no data out; name the rows with --data",
                    options.text("config")));
  }
  recipe.data = std::exchange(recipe.eval_data, {});
}

void settle_files(const Options& options, Command command, DataRecipe& recipe) {
  if (!recipe.trains && has_training_data(options)) {
    if (!options.has("prompt")) return take_held_out_data(options, recipe);
    recipe.data.clear();
  } else if (!recipe.data.empty()) {
    expand("data", recipe.data, recipe.trains ? DataUse::training : DataUse::evaluation,
           recipe.format);
  } else if (command != Command::plan && command != Command::generate) {
    throw InputError("--data is required");
  }
  if (recipe.trains) return settle_evaluation(options, recipe);
  recipe.eval_data.clear();
  recipe.eval_fraction = 0;
}

}  // namespace

void DataRecipe::settle_data(const Options& options, Command command, Task task) {
  trains = !only_infers(command);
  settle_files(options, command, *this);
  settle_text_or_pair(options, format);
  settle_columns(options, format);
  settle_template(options, format.encoding);
  has_recorded_labels =
      field_of(options.recorded(), "labels") == fmt::to_string(fmt::join(labels, ","));
  reading_threads = ProcessorOptions::read(options, options.processors()).threads;
  refuse_other_task(options, *this, task == Task::classify);
}

}  // namespace lockstep
