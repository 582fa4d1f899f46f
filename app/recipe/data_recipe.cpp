#include "app/recipe/data_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "io/data/data_paths.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<std::string> tsv_quote_names() { return {"auto", "csv", "text"}; }

RecordFormat read_format(const Options& options) {
  RecordFormat format{
      options.text("text-field", ""),
      options.text("prompt-field", ""),
      options.text("response-field", ""),
      options.text("pair-field", ""),
      options.text("label-field", ""),
      static_cast<TsvQuotes>(options.choice("tsv-quotes", tsv_quote_names())),
      2 * static_cast<int>(options.choice("token-dtype", {"auto", "uint16", "uint32"})),
      options.integer("max-examples", 1, Index{1} << 53, 0),
      {},
      {options.text("template", "auto"), options.flag("parse-special-tokens", false)}};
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
  if (format.encoding.uses_template_file() &&
      !is_regular_file(Path(format.encoding.chat_template), unreadable)) {
    options.reject("template", "auto, none, alpaca or a Jinja file");
  }
  return format;
}

/// Two ways of naming fields. The command line wins over the config file.
void read_columns(const Options& options, RecordFormat& format) {
  if (!options.has("columns")) return;
  for (const char* name : {"text-field", "prompt-field", "response-field"}) {
    if (!options.has(name)) continue;
    if (options.on_command_line(name) == options.on_command_line("columns")) {
      throw InputError(fmt::format("--columns cannot be combined with --{}", name));
    }
    if (options.on_command_line(name)) return;
  }
  format.text_field = format.prompt_field = format.response_field = "";
  std::set<std::string> named;
  for (const std::string& entry : options.list("columns")) {
    format.columns.push_back(in_context("--columns", [&] { return ColumnRoles::parse(entry); }));
    if (!named.insert(format.columns.back().files).second) {
      options.reject("columns", "one entry for a file, with commas between its roles");
    }
  }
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

std::vector<std::string> read_labels(const Options& options) {
  if (!options.has("labels")) return {};
  in_context("--labels", [&] { require_utf8(options.text("labels")); });
  std::vector<std::string> labels = split_at_commas(options.text("labels"));
  const std::set<std::string> distinct(labels.begin(), labels.end());
  if (labels.size() < 2 || distinct.size() < labels.size() || distinct.contains("")) {
    options.reject("labels", "two or more different names, with commas between them");
  }
  return labels;
}

/// An option of the other task would be ignored without a word.
void refuse_other_task(const Options& options, const DataRecipe& recipe) {
  const bool classifies = options.choice("task", {"lm", "classify"}) == 1;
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

void read_evaluation(const Options& options, DataRecipe& recipe) {
  recipe.eval_fraction = options.real("eval-fraction", Range::fraction, 0);
  if (!options.has("eval-data")) return;
  if (recipe.eval_fraction > 0) {
    if (options.on_command_line("eval-data") == options.on_command_line("eval-fraction")) {
      throw InputError("give either --eval-data or --eval-fraction, not both");
    }
    if (options.on_command_line("eval-fraction")) return;
  }
  recipe.eval_fraction = 0;
  recipe.eval_data = read_paths(options, "eval-data");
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
  read_evaluation(options, recipe);
  if (recipe.eval_data.empty() && recipe.eval_fraction == 0) {
    throw InputError(
        fmt::format("{} is a recipe to train by, and holds no data out; name the rows with --data",
                    options.text("config")));
  }
  recipe.data =
      recipe.eval_fraction > 0 ? read_paths(options, "data") : std::exchange(recipe.eval_data, {});
}

}  // namespace

std::span<const OptionSpec> data_options() {
  using enum Section;
  static constexpr auto options = std::to_array<OptionSpec>({
      {"data", "FILE...", recipe,
       "JSON, CSV, TSV, text, Parquet or token files; a folder or pattern means its files in "
       "sorted order"},
      {"eval-data", "FILE...", recipe, "Data to evaluate on while training"},
      {"eval-fraction", "X", recipe, "Or the share of --data, chosen by the seed, to evaluate on"},
      {"text-field", "NAME", recipe, "The field of plain text, or of a text to classify (text)"},
      {"prompt-field", "NAME", recipe, "The field of the prompt (prompt)"},
      {"response-field", "NAME", recipe, "The field of the response (response or completion)"},
      {"columns", "ROLES...", recipe,
       "Read only these fields, such as prompt=q,query=more,response=a"},
      {"pair-field", "NAME", recipe, "The field of a second text to classify (sentence2, if any)"},
      {"label-field", "NAME", recipe, "The field of the class (label)"},
      {"labels", "A,B", recipe, "The classes in order (a classifier's own, or else the data's)"},
      {"template", "auto|none|alpaca|FILE", recipe,
       "Chat template; auto is the model's, if any (auto)"},
      {"parse-special-tokens", "BOOL", recipe,
       "Take a special token's spelling in the data for that token (false)"},
      {"tsv-quotes", "auto|csv|text", recipe,
       "Whether quotes in TSV enclose cells or are text (auto)"},
      {"token-dtype", "auto|uint16|uint32", recipe, "Of token files with no header (auto)"},
      {"max-examples", "N", recipe, "Read only the first N records of each file"},
      {"seq-len", "N", recipe, "Longer rows lose their end (the model's context, at most 2048)"},
      {"max-prompt-len", "N", recipe, "Longer prompts lose their end, and keep their response"},
      {"cut", "end|both", recipe,
       "With both, a row over --seq-len loses the ends of its prompt and its response (end)"},
      {"pack", "BOOL", recipe,
       "Fill rows with examples, which do not attend to each other (false)"},

      {"close-chats", "auto|never", recipe,
       "Train on the model's end token after a chat, if transformers would not stop before (auto)"},
      {"show", "N", preparing, "Print the first N rows as the model will see them"},
      {"show-as", "json|text", preparing, "Ids and labels, or text with its targets marked (json)"},
  });
  return options;
}

void DataRecipe::read_data(const Options& options, Command command) {
  constexpr Index longest = Index{1} << 24;
  const bool needs_data = command != Command::plan && command != Command::generate;
  trains = !only_infers(command);
  if (!trains && has_training_data(options)) {
    if (!options.has("prompt")) take_held_out_data(options, *this);
  } else if (needs_data || options.has("data")) {
    data = read_paths(options, "data");
  }
  if (trains) read_evaluation(options, *this);
  closes_chats = options.choice("close-chats", {"auto", "never"}) == 0;
  format = read_format(options);
  read_columns(options, format);
  labels = read_labels(options);
  has_recorded_labels =
      field_of(options.recorded(), "labels") == fmt::to_string(fmt::join(labels, ","));
  seq_len = options.integer("seq-len", 2, longest, 0);
  max_prompt_len = options.integer("max-prompt-len", 1, longest, 0);
  cuts_both = options.choice("cut", {"end", "both"}) == 1;
  pack = options.flag("pack", false);
  reading_threads = options.threads();
  refuse_other_task(options, *this);
}

void DataRecipe::write_data(RecipeWriter& writer) const {
  writer.put_texts("data", absolute_names(data));
  writer.put_texts("eval-data", absolute_names(eval_data));
  if (eval_fraction > 0) writer.put("eval-fraction", eval_fraction);
  writer.put_text("text-field", format.text_field);
  writer.put_text("prompt-field", format.prompt_field);
  writer.put_text("response-field", format.response_field);
  std::vector<std::string> columns;
  columns.reserve(format.columns.size());
  for (const ColumnRoles& roles : format.columns) columns.push_back(roles.spelled());
  writer.put_texts("columns", columns);
  writer.put_text("pair-field", format.pair_field);
  writer.put_text("label-field", format.label_field);
  writer.put_text("labels", fmt::to_string(fmt::join(labels, ",")));
  writer.put_text("template", format.encoding.uses_template_file()
                                  ? absolute(Path(format.encoding.chat_template)).string()
                                  : format.encoding.chat_template);
  if (format.encoding.parses_special_tokens) writer.put("parse-special-tokens", true);
  if (format.tsv_quotes != TsvQuotes::detect) {
    writer.put("tsv-quotes", tsv_quote_names()[static_cast<int>(format.tsv_quotes)]);
  }
  if (format.token_bytes > 0)
    writer.put("token-dtype", format.token_bytes == 2 ? "uint16" : "uint32");
  if (format.most_records > 0) writer.put("max-examples", format.most_records);
  writer.put("seq-len", seq_len);
  if (max_prompt_len > 0) writer.put("max-prompt-len", max_prompt_len);
  if (cuts_both) writer.put("cut", "both");
  if (pack) writer.put("pack", true);
  if (needs_closing) writer.put("close-chats", closes_chats ? "auto" : "never");
}

}  // namespace lockstep
