#include "app/recipe/data_recipe.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "app/recipe/template_options.hpp"
#include "io/data/mixture.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Folders and patterns stay as they are, until it is known whether the command reads them.
ValueType<std::vector<Path>> data_files() {
  return {"FILE...",
          [](const TypedValue& typed) {
            return std::vector<Path>(typed.texts().begin(), typed.texts().end());
          },
          [](const std::vector<Path>& paths) {
            std::vector<std::string> names;
            names.reserve(paths.size());
            for (const Path& path : paths) names.push_back(absolute(path).string());
            return list_as_yaml(names);
          }};
}

/// A mixture records its entries and not their files, since the weights are those of the entries.
void record_as_entries(Option& files, const std::vector<std::string>& names) {
  if (!names.empty()) files.yaml = [names] { return list_as_yaml(names); };
}

std::vector<Index> parse_weights(const TypedValue& typed) {
  std::vector<double> weights;
  for (std::string_view word : typed.texts()) {
    if (word.ends_with(',')) word.remove_suffix(1);
    for (const std::string& number : split_at_commas(word)) {
      weights.push_back(value_types::real(Range::not_negative).parse({{number}, typed.origin}));
    }
  }
  return in_context(typed.origin, [&] { return Mixture::whole_weights(weights); });
}

ValueType<std::vector<Index>> weight_list() {
  return {"X,...", parse_weights, [](const std::vector<Index>& weights) {
            return text_as_yaml(fmt::to_string(fmt::join(weights, ",")));
          }};
}

ValueType<std::vector<ColumnRoles>> column_roles() {
  return {"ROLES...",
          [](const TypedValue& typed) {
            std::vector<ColumnRoles> columns;
            std::set<std::string> named;
            for (const std::string& entry : typed.texts()) {
              columns.push_back(in_context("--columns", [&] { return ColumnRoles::parse(entry); }));
              if (!named.insert(columns.back().files).second)
                typed.reject("one entry for a file, with commas between its roles");
            }
            return columns;
          },
          [](const std::vector<ColumnRoles>& columns) {
            std::vector<std::string> entries(columns.size());
            std::ranges::transform(columns, entries.begin(), &ColumnRoles::spelled);
            return list_as_yaml(entries);
          }};
}

ValueType<std::vector<std::string>> label_list() {
  return {"A,B",
          [](const TypedValue& typed) {
            in_context("--labels", [&] { require_utf8(typed.text()); });
            std::vector<std::string> labels = split_at_commas(typed.text());
            const std::set<std::string> distinct(labels.begin(), labels.end());
            if (labels.size() < 2 || distinct.size() < labels.size() || distinct.contains(""))
              typed.reject("two or more different names, with commas between them");
            return labels;
          },
          [](const std::vector<std::string>& labels) {
            return text_as_yaml(fmt::to_string(fmt::join(labels, ",")));
          }};
}

void declare_fields(OptionList& list, RecordFormat& format) {
  using namespace value_types;
  const ValueType<std::string> field = text("NAME");
  list.add("text-field", format.text_field, field,
           "The field of plain text, or of a text to classify (text)");
  list.add("prompt-field", format.prompt_field, field, "The field of the prompt (prompt)");
  list.add("response-field", format.response_field, field,
           "The field of the response (response or completion)");
  list.add("columns", format.columns, column_roles(),
           "Read only these fields, such as prompt=q,query=more,response=a");
  list.add("pair-field", format.pair_field, field,
           "The field of a second text to classify (sentence2, if any)");
  list.add("label-field", format.label_field, field,
           "The field of the class, or of an answer's verdict or score (label)");
}

}  // namespace

void DataRecipe::declare_data(OptionList& list) {
  using namespace value_types;
  constexpr Index longest = Index{1} << 24;
  const std::set<Command> training{Command::train, Command::plan, Command::prepare,
                                   Command::verify};
  std::vector<std::string> source_names(sources.size());
  std::ranges::transform(sources, source_names.begin(), &DataEntry::name);
  Option& files = list.add("data", data, data_files(),
                           "JSON, CSV, TSV, text, Parquet, Arrow or token files, folders or "
                           "patterns of them, or data sets in the Hugging Face cache");
  record_as_entries(files.compared_by_contents(), source_names);
  list.add("data-weights", data_weights, weight_list(),
           "The share of rows to draw from each entry of --data, such as 3,1")
      .only_for(training);
  Option& eval_files = list.add("eval-data", eval_data, data_files(),
                                "Data to evaluate on while training; folders and patterns of "
                                "--data leave its files out");
  record_as_entries(eval_files.only_for(training).compared_by_contents(), eval_names);
  list.add("eval-fraction", eval_fraction, real(Range::fraction),
           "Or the share of --data, chosen by the seed, to evaluate on")
      .only_for(training)
      .recorded_if(eval_fraction > 0);
  declare_fields(list, format);
  list.add("labels", labels, label_list(),
           "The classes in order (a classifier's own, or else the data's)");
  declare_template(list, format.encoding);
  list.add("text-unit", format.text_unit,
           choice<TextUnit>({{"auto", TextUnit::by_ending},
                             {"line", TextUnit::line},
                             {"paragraph", TextUnit::paragraph},
                             {"file", TextUnit::file}}),
           "A record of a plain text file; auto is a line, and all of a .md file")
      .by_default("auto")
      .omitted_at_default();
  list.add("tsv-quotes", format.tsv_quotes,
           choice<TsvQuotes>({{"auto", TsvQuotes::detect},
                              {"csv", TsvQuotes::as_in_csv},
                              {"text", TsvQuotes::text}}),
           "Whether quotes in TSV enclose cells or are text")
      .by_default("auto")
      .omitted_at_default();
  list.add("token-dtype", format.token_bytes,
           choice<int>({{"auto", 0}, {"uint16", 2}, {"uint32", 4}}),
           "Of token files with no header")
      .by_default("auto")
      .omitted_at_default();
  list.add("max-examples", format.most_records, whole(1, Index{1} << 53),
           "Read only the first N records of each file")
      .recorded_if(format.most_records > 0);
  list.add("seq-len", seq_len, whole(2, longest),
           "A longer text goes on in further rows, and other examples are cut (the model's "
           "context, at most 2048)");
  list.add("max-prompt-len", max_prompt_len, whole(1, longest),
           "Shorten the data's texts in a longer prompt; its template and response stay")
      .recorded_if(max_prompt_len > 0);
  list.add("cut", cuts_both, choice<bool>({{"end", false}, {"both", true}}),
           "A row over --seq-len loses its end; with both, its prompt and its response share "
           "the room")
      .by_default("end")
      .omitted_at_default();
  list.add("pack", pack, boolean(), "Fill rows with examples, which do not attend to each other")
      .by_default("false")
      .omitted_at_default();
  list.add("close-chats", closes_chats, choice<bool>({{"auto", true}, {"never", false}}),
           "Train on the model's end token after a chat, if transformers would not stop before")
      .by_default("auto")
      .recorded_if(needs_closing)
      .formerly("never");
  list.add("data-rules", format.encoding.follows_first_release,
           choice<bool>({{"1", true}, {"2", false}}),
           "How files become rows; 1 makes those of release 0.1, and its runs go on with it")
      .by_default("2")
      .formerly("1");
}

}  // namespace lockstep
