#include "io/data/example_rules.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// LLaMA-Factory's rule: a part that needs less than half of the room stays whole, and otherwise
/// the two share it by their lengths.
Index room_for_prompt(Index prompt, Index response, Index room) {
  if (2 * response < room) return room - response;
  if (2 * prompt < room) return prompt;
  const double share = static_cast<double>(response) / static_cast<double>(prompt + response);
  return room - static_cast<Index>(static_cast<double>(room) * share);
}

/// Shortens the prompt of the first exchange that does not end within `max_length`.
void make_room_for_response(Example& example, Index max_length) {
  const auto first = example.labels.begin();
  const auto last = example.labels.end();
  const auto is_target = [](Token label) { return label != no_target; };
  for (auto prompt = first; prompt != last;) {
    const auto response = std::find_if(prompt, last, is_target);
    const auto end = std::find_if_not(response, last, is_target);
    if (end - first > max_length) {
      const Index begin = prompt - first;
      const Index length = response - prompt;
      const Index kept =
          std::min(length, room_for_prompt(length, end - response, max_length - begin));
      for (std::vector<Token>* tokens : {&example.ids, &example.labels}) {
        tokens->erase(tokens->begin() + begin + kept, tokens->begin() + begin + length);
      }
      return;
    }
    prompt = end;
  }
}

}  // namespace

ExampleFacts ExampleRules::cut(Example& example) const {
  std::vector<Token>& ids = example.ids;
  std::vector<Token>& labels = example.labels;
  ExampleFacts facts;
  const Index prompt =
      std::ranges::find_if(labels, [](Token label) { return label != no_target; }) - labels.begin();
  facts.prompt_was_cut = max_prompt_length > 0 && prompt > max_prompt_length;
  if (facts.prompt_was_cut) {
    ids.erase(ids.begin() + max_prompt_length, ids.begin() + prompt);
    labels.erase(labels.begin() + max_prompt_length, labels.begin() + prompt);
  }
  facts.was_cut = std::ssize(ids) > max_length;
  facts.length = std::min(std::ssize(ids), max_length);
  if (cuts_both && facts.was_cut) make_room_for_response(example, max_length);
  ids.resize(facts.length);
  if (classifies) {
    example.first_length = std::min(example.first_length, facts.length);
    facts.targets = facts.length > 0 ? 1 : 0;
    return facts;
  }
  labels.resize(facts.length);
  // Nothing predicts the first token.
  for (Index at = 1; at < facts.length; ++at) facts.targets += labels[at] == no_target ? 0 : 1;
  return facts;
}

void ExampleRules::check(const Example& example) const {
  const auto require_known = [&](const char* what, Token token, std::size_t position) {
    if (token >= 0 && token < vocabulary) return;
    throw InputError(
        fmt::format("{} {} at position {} is outside the model's vocabulary of 0 to {}", what,
                    token, position, vocabulary - 1));
  };
  for (std::size_t at = 0; at < example.ids.size(); ++at) {
    require_known("token id", example.ids[at], at);
    if (classifies || example.labels[at] == no_target) continue;
    require_known("label", example.labels[at], at);
    if (at > 0 && std::ranges::binary_search(forbidden_targets, example.labels[at])) {
      throw InputError(
          fmt::format("token {} at position {} cannot be a target: the model never predicts it",
                      example.labels[at], at));
    }
  }
}

}  // namespace lockstep
