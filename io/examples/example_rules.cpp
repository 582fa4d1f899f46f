#include "io/examples/example_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <limits>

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

bool is_target_label(Token label) { return label != no_target; }

void erase_tokens(Example& example, TokenSpan gone) {
  for (std::vector<Token>* tokens : {&example.ids, &example.labels})
    tokens->erase(tokens->begin() + gone.begin, tokens->begin() + gone.end);
  example.first_length -= std::clamp(example.first_length, gone.begin, gone.end) - gone.begin;
  for (TokenSpan& text : example.prompt_texts) {
    for (Index* at : {&text.begin, &text.end})
      *at -= std::clamp(*at, gone.begin, gone.end) - gone.begin;
  }
}

/// The parts of a prompt that may be shortened: the data's texts if they are known, or else all.
class PromptTexts {
 public:
  PromptTexts(const Example& example, TokenSpan prompt, const ExampleRules& rules) {
    if (rules.follows_first_release || example.prompt_texts.empty()) {
      spans_ = {prompt};
      return;
    }
    for (const TokenSpan text : example.prompt_texts) {
      if (text.begin >= prompt.begin && text.end <= prompt.end) spans_.push_back(text);
    }
  }

  /// Their tokens, if none had more than `longest`.
  Index tokens(Index longest = std::numeric_limits<Index>::max()) const {
    Index sum = 0;
    for (const TokenSpan text : spans_) sum += std::min(text.end - text.begin, longest);
    return sum;
  }

  /// Takes the ends off the longest, so that a short question beside a long text stays whole.
  void shorten_to(Index kept, Example& example) const {
    Index longest = 0;
    for (auto step = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(kept))); step > 0;
         step /= 2) {
      if (tokens(longest + step) <= kept) longest += step;
    }
    Index spare = kept - tokens(longest);
    for (std::size_t left = spans_.size(); left > 0; --left) {
      const auto [begin, end] = spans_[left - 1];
      if (end - begin > longest)
        erase_tokens(example, {begin + longest + (spare-- > 0 ? 1 : 0), end});
    }
  }

 private:
  std::vector<TokenSpan> spans_;
};

/// Shortens the prompt of the first exchange that does not end within the row.
void make_room_for_response(Example& example, const ExampleRules& rules) {
  const auto first = example.labels.begin();
  const auto last = example.labels.end();
  for (auto prompt = first; prompt != last;) {
    const auto response = std::find_if(prompt, last, is_target_label);
    const auto end = std::find_if_not(response, last, is_target_label);
    if (end - first > rules.max_length) {
      const PromptTexts texts(example, {prompt - first, response - first}, rules);
      const Index room = rules.max_length - (prompt - first);
      const Index fixed = response - prompt - texts.tokens();
      Index kept = room_for_prompt(response - prompt, end - response, room) - fixed;
      if (kept <= 0 && fixed > 0) {
        // An answer to no question at all would teach the wrong thing.
        if (room - fixed < 2) return;
        kept = room_for_prompt(texts.tokens(), end - response, room - fixed);
      }
      if (kept < texts.tokens()) texts.shorten_to(kept, example);
      return;
    }
    prompt = end;
  }
}

}  // namespace

Index prompt_length(const Example& example) {
  return std::ranges::find_if(example.labels, is_target_label) - example.labels.begin();
}

// Nothing predicts the first token.
Index count_targets(const Example& example) {
  const std::vector<Token>& labels = example.labels;
  return labels.empty() ? 0 : std::count_if(labels.begin() + 1, labels.end(), is_target_label);
}

bool ExampleRules::shorten_prompt(Example& example) const {
  if (max_prompt_length == 0) return false;
  const Index length = prompt_length(example);
  if (length <= max_prompt_length) return false;
  const PromptTexts texts(example, {0, length}, *this);
  const Index fixed = length - texts.tokens();
  if (fixed >= max_prompt_length) {
    throw InputError(fmt::format(
        "--max-prompt-len: expected more than the {} tokens that the template writes, found {}",
        fixed, max_prompt_length));
  }
  texts.shorten_to(max_prompt_length - fixed, example);
  return true;
}

ExampleFacts ExampleRules::cut(Example& example) const {
  std::vector<Token>& ids = example.ids;
  std::vector<Token>& labels = example.labels;
  ExampleFacts facts;
  facts.prompt_was_cut = shorten_prompt(example);
  facts.was_cut = std::ssize(ids) > max_length;
  facts.length = std::min(std::ssize(ids), max_length);
  const auto would_lose_answer = [&] {
    const Index prompt = prompt_length(example);
    return !follows_first_release && !example.prompt_texts.empty() && prompt >= max_length &&
           prompt < std::ssize(labels);
  };
  if (facts.was_cut && (cuts_both || would_lose_answer())) make_room_for_response(example, *this);
  example.prompt_texts.clear();
  ids.resize(facts.length);
  if (classifies) {
    example.first_length = std::min(example.first_length, facts.length);
    facts.targets = facts.length > 0 ? 1 : 0;
    return facts;
  }
  labels.resize(facts.length);
  facts.targets = count_targets(example);
  return facts;
}

void ExampleRules::fit_to_score(Example& example) const {
  const auto excess = [&] { return std::max<Index>(std::ssize(example.ids) - max_length, 0); };
  if (excess() > 0) {
    const PromptTexts texts(example, {0, prompt_length(example)}, *this);
    // Or else only start tokens precede the answer.
    if (example.is_given || !example.prompt_texts.empty())
      texts.shorten_to(std::max<Index>(texts.tokens() - excess(), 0), example);
    const Index answer = std::ranges::count_if(example.labels, is_target_label);
    const Index end = prompt_length(example) + answer;
    erase_tokens(example, {end - std::min(excess(), answer), end});
    erase_tokens(example, {0, excess()});
  }
  example.labels.clear();
  example.prompt_texts.clear();
  example.label = 0;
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
