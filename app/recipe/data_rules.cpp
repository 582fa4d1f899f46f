// The rules that relate the options of a recipe's data to each other. Where two options exclude
// each other, the one on the command line wins over the one in a config file.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/options/processor_options.hpp"
#include "app/recipe/data_recipe.hpp"
#include "app/recipe/template_options.hpp"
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

/// An option of another task would be ignored without a word.
void refuse_other_task(const Options& options, const DataRecipe& recipe, Task task, bool samples) {
  const auto require = [&](const char* name, bool applies, const char* tasks) {
    const bool is_set = name == std::string_view("pack") ? recipe.pack : options.has(name);
    if (is_set && !applies) throw InputError(fmt::format("--{} needs --task {}", name, tasks));
  };
  const bool predicts = task == Task::language_model || task == Task::distill;
  require("label-field", has_classifier_head(task) || task == Task::dpo, "classify, dpo or reward");
  require("pair-field", has_classifier_head(task), "classify or reward");
  require("labels", task == Task::classify, "classify");
  for (const char* name : {"prompt-field", "response-field", "columns", "max-prompt-len"})
    require(name, task != Task::classify, "lm, or another that has prompts");
  require("text-field", task != Task::dpo, "lm, or another that reads whole texts");
  require("cut", predicts || task == Task::dpo, "lm, distill or dpo");
  require("pack", predicts && !samples, "lm, or distill with no --on-policy");
  if (recipe.format.encoding.follows_first_release && is_post_training(task))
    options.reject("data-rules", "2, since release 0.1 did not have this task");
  if (options.has("label-field") && !recipe.format.columns.empty())
    throw InputError(
        "--columns cannot be combined with --label-field; use the role label or score");
}

void require_roles_of_task(const ColumnRoles& roles, Task task, bool needs_no_answer) {
  const auto require = [&](bool holds, const char* message) {
    if (!holds) throw InputError(fmt::format("--columns: {}", message));
  };
  const bool is_pair = roles.has("chosen");
  require(!is_pair || task == Task::dpo || task == Task::reward,
          "the roles chosen and rejected need --task dpo or reward");
  require(task == Task::reward || !(roles.has("score") || roles.has("margin")),
          "the roles score and margin need --task reward");
  require(!roles.has("label") || (task != Task::reward && task != Task::grpo),
          "the role label needs --task lm, distill or dpo");
  require(is_pair || task != Task::dpo || roles.has("label"),
          "--task dpo needs the roles chosen and rejected, or label");
  require(is_pair || task != Task::reward || roles.has("score"),
          "--task reward needs the roles chosen and rejected, or score");
  require(is_pair || needs_no_answer || !roles.has("prompt") || roles.has("response"),
          "expected the role response beside prompt");
}

}  // namespace

void DataRecipe::settle_data(const Options& options, Command command, Task task, bool samples) {
  trains = !only_infers(command);
  settle_files(options, command);
  settle_text_or_pair(options, format);
  settle_columns(options, format);
  settle_template(options, format.encoding);
  has_recorded_labels =
      field_of(options.recorded(), "labels") == fmt::to_string(fmt::join(labels, ","));
  reading_threads = ProcessorOptions::read(options, options.processors()).threads;
  refuse_other_task(options, *this, task, samples);
  if (options.has("system")) format.system = options.text("system");
  // A fraction must be drawn from the rows that the run drew it from.
  format.allows_no_label = options.has("predictions") && eval_fraction == 0;
  if (command == Command::generate) return;  // It takes the prompt of any record.
  for (const ColumnRoles& roles : format.columns) require_roles_of_task(roles, task, samples);
}

}  // namespace lockstep
