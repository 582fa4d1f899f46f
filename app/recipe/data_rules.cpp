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

}  // namespace

void DataRecipe::settle_data(const Options& options, Command command, Task task) {
  trains = !only_infers(command);
  settle_files(options, command);
  settle_text_or_pair(options, format);
  settle_columns(options, format);
  settle_template(options, format.encoding);
  has_recorded_labels =
      field_of(options.recorded(), "labels") == fmt::to_string(fmt::join(labels, ","));
  reading_threads = ProcessorOptions::read(options, options.processors()).threads;
  refuse_other_task(options, *this, task == Task::classify);
}

}  // namespace lockstep
