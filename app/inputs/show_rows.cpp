#include "app/inputs/show_rows.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>
#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <cstdlib>

#include "app/inputs/data_description.hpp"
#include "app/rewards/rewards.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

/// A further row of a long text starts with a token that was a target in the row before.
Example example_to_show(const Dataset& data, Index number) {
  Example example = data.example(number);
  if (data.continues_text(number)) example.labels.at(0) = no_target;
  return example;
}

OrderedJson sequence_as_json(const Example& example) {
  if (example.label == no_target) return {{"input_ids", example.ids}, {"labels", example.labels}};
  std::vector<int> types(example.ids.size(), 1);
  std::fill_n(types.begin(), example.first_length, 0);
  return {{"input_ids", example.ids}, {"token_type_ids", types}};
}

/// With the digits of the data, and not those of its float as a double.
OrderedJson value_as_json(float value) { return OrderedJson::parse(fmt::format("{}", value)); }

std::string feedback_as_json(const Dataset& data, Index number, const Remarks& remarks) {
  const std::vector<Example> rows = data.sequences(number);
  OrderedJson line = sequence_as_json(rows.front());
  if (data.feedback() == Feedback::pairs) {
    line = {{"chosen", line}, {"rejected", sequence_as_json(rows.back())}};
    if (rows.front().label != no_target) line["margin"] = value_as_json(remarks.value);
  } else if (data.feedback() == Feedback::labels) {
    line["label"] = remarks.value == 1;
  } else if (data.feedback() == Feedback::scores) {
    line["score"] = value_as_json(remarks.value);
  } else {
    line.erase("labels");
    line.update(OrderedJson::parse(remarks.record));
  }
  return line.dump(-1, ' ', true);
}

/// What follows a row's heading.
std::string feedback_as_text(const Dataset& data, Index number, bool is_rejected) {
  const Remarks remarks = data.remarks(number).value_or(Remarks{});
  if (data.feedback() == Feedback::labels)
    return remarks.value == 1 ? ", desirable" : ", undesirable";
  if (data.feedback() == Feedback::scores) return fmt::format(", score {}", remarks.value);
  if (data.feedback() == Feedback::none) return data.is_prompt(number) ? ", a prompt" : "";
  if (is_rejected) return ", rejected";
  return remarks.value == 0 ? ", chosen" : fmt::format(", chosen by a margin of {}", remarks.value);
}

std::string row_as_json(const Dataset& data, Index row, bool packs) {
  if (const auto remarks = data.remarks(data.examples_of(row).front()))
    return feedback_as_json(data, row, remarks.value());
  std::vector<Token> ids;
  std::vector<Token> labels;
  std::vector<Index> positions;
  for (const Index number : data.examples_of(row)) {
    Example example = example_to_show(data, number);
    if (example.label != no_target) {
      std::vector<int> types(example.ids.size(), 1);
      std::fill_n(types.begin(), example.first_length, 0);
      return fmt::format(R"({{"input_ids":{},"token_type_ids":{},"labels":{}}})",
                         Json(example.ids).dump(), Json(types).dump(), example.label);
    }
    // Nothing predicts an example's first token, least of all the example before it.
    if (packs && !example.labels.empty()) example.labels.front() = no_target;
    ids.insert(ids.end(), example.ids.begin(), example.ids.end());
    labels.insert(labels.end(), example.labels.begin(), example.labels.end());
    for (Index position = 0; position < std::ssize(example.ids); ++position) {
      positions.push_back(position);
    }
  }
  Json line{{"input_ids", ids}, {"labels", labels}};
  if (packs) line["position_ids"] = positions;
  return line.dump();
}

/// Keeps line ends, which `printable` would escape.
std::string with_line_ends_marked(std::string_view text) {
  std::string shown;
  for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
    shown += printable(text.substr(0, end)) + "\u21b5\n";
    text.remove_prefix(end + 1);
  }
  return shown + printable(text);
}

/// Tokens in a row that are all targets, or of which none is.
struct TokenRun {
  std::size_t first;
  std::size_t end;
  bool is_target;

  std::string text(const Example& example, const TextEncoder& encoder) const {
    // Decoded alone, it could lose its first space.
    const std::string before = encoder.decode(std::span(example.ids).first(first), false);
    const std::string upto = encoder.decode(std::span(example.ids).first(end), false);
    return {std::ranges::mismatch(upto, before).in1, upto.end()};
  }
  std::string marked(const std::string& shown) const {
    return is_target ? "\u27e6" + shown + "\u27e7" : shown;
  }
};

std::vector<TokenRun> token_runs_of(const Example& example) {
  std::vector<TokenRun> runs;
  for (std::size_t at = 0; at < example.ids.size(); ++at) {
    const bool is_target = at < example.labels.size() && example.labels[at] != no_target;
    if (runs.empty() || runs.back().is_target != is_target) runs.push_back({at, at, is_target});
    ++runs.back().end;
  }
  return runs;
}

std::string with_targets_marked(const Example& example, const TextEncoder& encoder) {
  const bool has_colour = isatty(STDOUT_FILENO) == 1 && std::getenv("NO_COLOR") == nullptr;
  std::string shown;
  for (const TokenRun& run : token_runs_of(example)) {
    const std::string text = with_line_ends_marked(run.text(example, encoder));
    shown += run.is_target && has_colour ? "\x1b[4;32m" + text + "\x1b[0m" : run.marked(text);
  }
  return shown;
}

/// Its two ends, which is where a template goes wrong.
std::string with_middle_left_out(const std::string& text, std::size_t most_bytes) {
  if (text.size() <= most_bytes) return text;
  const auto start_of_character = [&](std::size_t at) {
    while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
    return at;
  };
  return text.substr(0, start_of_character(most_bytes / 2)) + " \u2026 " +
         text.substr(start_of_character(text.size() - most_bytes / 2));
}

/// With no `encoder`, it shows the ids.
std::string excerpt_of_example(const Example& example, const std::optional<TextEncoder>& encoder) {
  constexpr std::size_t most_bytes = 280;
  constexpr std::size_t shown_at_each_end = 2;
  const std::vector<TokenRun> runs = token_runs_of(example);
  std::string shown;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (i >= shown_at_each_end && i + shown_at_each_end + 1 < runs.size()) {
      if (i == shown_at_each_end) shown += " \u2026 ";
      continue;
    }
    const TokenRun& run = runs[i];
    const auto ids = std::span(example.ids).subspan(run.first, run.end - run.first);
    const std::string text =
        encoder ? run.text(example, *encoder) : fmt::format(" {} ", fmt::join(ids, " "));
    shown += run.marked(with_middle_left_out(text, most_bytes / (runs.size() > 3 ? 4 : 2)));
  }
  return boost::algorithm::replace_all_copy(shown, "\n", "\u21b5");
}

/// Tokens can be trained on with a tokenizer that Lockstep cannot read, or with none.
std::optional<TextEncoder> encoder_if_readable(const Path& folder,
                                               const EncoderSettings& settings) {
  try {
    return std::optional<TextEncoder>(std::in_place, folder, settings);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string row_as_text(const RecipeData& data, Index row, Index place,
                        const TextEncoder& encoder) {
  std::string shown;
  for (const Index number : data.train.examples_of(row)) {
    const Example example = example_to_show(data.train, number);
    const std::string label = data.label_names.empty()
                                  ? feedback_as_text(data.train, number, false)
                                  : ", label " + printable(data.label_names[example.label]);
    const std::string name = data.train.mixture() ? printable(data.train.origin(number))
                                                  : fmt::format("example {}", number + 1);
    const auto add = [&](const Example& sequence, const std::string& remark) {
      shown += fmt::format("--- row {}, {}: {} tokens{}\n{}\n", place + 1, name,
                           sequence.ids.size(), remark, with_targets_marked(sequence, encoder));
    };
    add(example, label);
    if (data.train.feedback() == Feedback::pairs)
      add(data.train.sequences(number).back(), feedback_as_text(data.train, number, true));
  }
  return shown;
}

}  // namespace

void describe_first_example(const Inputs& inputs) {
  const Dataset& data = inputs.data;
  const Recipe& recipe = inputs.recipe;
  DataOrder order = data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  const Index number = data.examples_of(order.rows_of(1).front()).front();
  Example example = data.example(number);
  if (!example.labels.empty()) example.labels.front() = no_target;  // Nothing predicts it.
  std::string remark = feedback_as_text(data, number, false);
  if (recipe.task == Task::classify) {
    const Json& names = inputs.config.at("id2label");
    remark = ", label " + names.at(std::to_string(example.label)).get<std::string>();
  }
  const bool has_targets = std::ranges::any_of(token_runs_of(example), &TokenRun::is_target);
  say(fmt::format("example: {}, {} tokens{}{}", data.origin(number), example.ids.size(), remark,
                  has_targets ? ", with its \u27e6targets\u27e7 marked" : ""));
  say("text: " + excerpt_of_example(
                     example, encoder_if_readable(inputs.model_folder, recipe.format.encoding)));
}

void show_rows(const Recipe& recipe, const ModelFolder& source, Index count, bool as_text) {
  // Which examples are held out or drawn, and which classes there are, depends on all of the data.
  const bool needs_all =
      recipe.eval_fraction > 0 || recipe.task == Task::classify || !recipe.data_weights.empty();
  const Index enough = 100'000 + count * (recipe.pack ? recipe.seq_len : 1);
  const RecipeData data =
      RecipeData::glance(recipe, source, needs_all ? std::numeric_limits<Index>::max() : enough);
  Rewards(recipe).require_rewardable(data.train);
  describe_data("data", data.train, recipe, source.model);
  describe_mixture(data.train, recipe);
  if (data.eval) {
    describe_data("evaluation data", *data.eval, recipe, source.model);
    describe_overlap(data.train, *data.eval, recipe);
  }
  describe_chat_tokens(data.chat, recipe);
  std::optional<TextEncoder> encoder;
  if (as_text) encoder.emplace(source.path, recipe.format.encoding);
  std::optional<DataOrder> draws;
  if (data.train.mixture()) draws = data.train.order(1, recipe.shuffle, recipe.seed);
  for (Index place = 0; place < std::min(count, data.train.rows()); ++place) {
    const Index row = draws ? draws->rows_of(place + 1).front() : place;
    if (!print_line(encoder ? row_as_text(data, row, place, *encoder)
                            : row_as_json(data.train, row, recipe.pack))) {
      if (errno == EPIPE) return;  // As under `head`.
      throw Error("cannot write to standard output");
    }
  }
}

}  // namespace lockstep
