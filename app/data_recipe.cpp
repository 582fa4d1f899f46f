#include "app/data_recipe.hpp"

#include <array>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

RecordFormat read_format(const Options& options) {
  RecordFormat format{options.text("text-field", ""), options.text("prompt-field", ""),
                      options.text("response-field", ""), options.text("template", "auto")};
  const bool names_pair = !format.prompt_field.empty() || !format.response_field.empty();
  if (!format.text_field.empty() && names_pair) {
    // The command line wins over the config file's way of reading records too.
    const bool typed_pair =
        options.on_command_line("prompt-field") || options.on_command_line("response-field");
    if (typed_pair == options.on_command_line("text-field")) {
      throw InputError("--text-field cannot be combined with --prompt-field or --response-field");
    }
    if (typed_pair) {
      format.text_field = "";
    } else {
      format.prompt_field = format.response_field = "";
    }
  }
  std::error_code unreadable;
  if (format.uses_template_file() && !is_regular_file(Path(format.chat_template), unreadable)) {
    options.reject("template", "auto, none or a Jinja file");
  }
  return format;
}

std::vector<Path> read_paths(const Options& options, const std::string& name) {
  const std::vector<std::string> names = options.list(name);
  return in_context("--" + name, [&] { return expand_data_paths(names); });
}

std::vector<std::string> absolute_names(const std::vector<Path>& paths) {
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const Path& path : paths) names.push_back(absolute(path).string());
  return names;
}

}  // namespace

std::span<const OptionSpec> data_options() {
  using enum Section;
  static constexpr auto options = std::to_array<OptionSpec>({
      {"data", "FILE...", recipe,
       "JSON lines; a folder or pattern means its files in sorted order"},
      {"eval-data", "FILE...", recipe, "JSON lines to evaluate on while training"},
      {"text-field", "NAME", recipe, "The field of plain text (text)"},
      {"prompt-field", "NAME", recipe, "The field of the prompt (prompt)"},
      {"response-field", "NAME", recipe, "The field of the response (response or completion)"},
      {"template", "auto|none|FILE", recipe, "Chat template; auto is the model's, if any (auto)"},
      {"seq-len", "N", recipe, "Longer rows lose their end (the model's context, at most 2048)"},
      {"pack", "false", recipe, "One example to a row (false)"},
  });
  return options;
}

void DataRecipe::read_data(const Options& options, Command command) {
  options.choice("pack", {"false"});
  const bool needs_data = command != Command::plan && command != Command::generate;
  if (needs_data || options.has("data")) data = read_paths(options, "data");
  if (!only_infers(command) && options.has("eval-data")) {
    eval_data = read_paths(options, "eval-data");
  }
  format = read_format(options);
  seq_len = options.integer("seq-len", 2, Index{1} << 24, 0);
}

void DataRecipe::write_data(RecipeWriter& writer) const {
  writer.put_texts("data", absolute_names(data));
  writer.put_texts("eval-data", absolute_names(eval_data));
  writer.put_text("text-field", format.text_field);
  writer.put_text("prompt-field", format.prompt_field);
  writer.put_text("response-field", format.response_field);
  writer.put_text("template", format.uses_template_file()
                                  ? absolute(Path(format.chat_template)).string()
                                  : format.chat_template);
  writer.put("seq-len", seq_len);
}

}  // namespace lockstep
