#include "io/chat/targets.hpp"

#include <algorithm>

#include "io/tokenizer/tokenizer.hpp"

namespace lockstep {
namespace {

/// Finds the tokens at rising offsets of a text, by tokenising what precedes them.
class TokenFinder {
 public:
  TokenFinder(const Tokenizer& tokenizer, std::string_view text)
      : tokenizer_(tokenizer), text_(text), ids_(tokenizer.encode(text)) {}

  /// Cuts the text in two if a token spans `offset`.
  std::size_t start_at(std::size_t offset) {
    if (advance_to(offset)) return known_.token;
    ids_.resize(cut_.token);
    append(between(cut_.offset, offset));
    known_ = cut_ = {offset, ids_.size()};
    append(between(offset, text_.size()));
    return known_.token;
  }

  /// A token that spans `offset` counts as before it, unless it is special: that opens a turn.
  std::size_t end_at(std::size_t offset) {
    if (offset == text_.size()) return ids_.size();
    if (advance_to(offset)) return known_.token;
    const std::size_t spanning = agreement(cut_, between(cut_.offset, offset));
    const bool counts = spanning < ids_.size() && !tokenizer_.is_special(ids_[spanning]);
    return counts ? spanning + 1 : spanning;
  }

  /// The tokens that lie wholly within a part of the text.
  TokenSpan within(ChatText::Span span) {
    const auto last_boundary = [&](std::size_t offset, std::size_t past_spanning) {
      const std::vector<Token> part = between(known_.offset, offset);
      const std::size_t agreed = agreement(known_, part);
      if (agreed == known_.token + part.size()) return (known_ = {offset, agreed}).token;
      // A token that spans the offset changes only the last few.
      constexpr std::size_t few = 2;
      if (agreed > known_.token && agreed + few >= known_.token + part.size())
        return agreed + past_spanning;
      if (advance_to(offset)) return known_.token;
      return agreement(cut_, between(cut_.offset, offset)) + past_spanning;
    };
    // A space belongs to the word after it.
    if (span.begin > known_.offset && text_[span.begin - 1] == ' ') --span.begin;
    const auto begin = static_cast<Index>(last_boundary(span.begin, 1));
    return {begin, static_cast<Index>(last_boundary(span.end, 0))};
  }

  std::vector<Token> take_ids() { return std::move(ids_); }

 private:
  struct Place {
    std::size_t offset = 0;
    std::size_t token = 0;
  };

  std::vector<Token> between(std::size_t begin, std::size_t end) const {
    return tokenizer_.encode(text_.substr(begin, end - begin), begin > 0);
  }

  void append(const std::vector<Token>& ids) { ids_.insert(ids_.end(), ids.begin(), ids.end()); }

  /// Where the text's tokens first differ from `part`, which starts at `from`.
  std::size_t agreement(Place from, const std::vector<Token>& part) const {
    return std::mismatch(part.begin(), part.end(), ids_.begin() + from.token, ids_.end()).second -
           ids_.begin();
  }

  /// Starting from the last known place keeps a long chat linear, but lacks the context before it.
  bool advance_to(std::size_t offset) {
    for (const Place from : {known_, cut_}) {
      const std::vector<Token> part = between(from.offset, offset);
      if (agreement(from, part) == from.token + part.size()) {
        known_ = {offset, from.token + part.size()};
        return true;
      }
    }
    return false;
  }

  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::vector<Token> ids_;
  Place cut_;    ///< From here on, the text was tokenised in one piece.
  Place known_;  ///< The last boundary between tokens that was found.
};

}  // namespace

Example with_targets(const Tokenizer& tokenizer, const ChatText& chat) {
  TokenFinder finder(tokenizer, chat.text);
  std::vector<ChatText::Span> ranges;
  std::vector<TokenSpan> texts;
  auto next_text = chat.prompt_texts.begin();
  const auto find_texts_before = [&](std::size_t offset) {
    for (; next_text != chat.prompt_texts.end() && next_text->end <= offset; ++next_text)
      texts.push_back(finder.within(*next_text));
  };
  for (const ChatText::Span& answer : chat.answers) {
    find_texts_before(answer.begin);
    const std::size_t begin = finder.start_at(answer.begin);
    ranges.push_back({begin, finder.end_at(answer.end)});
  }
  find_texts_before(chat.text.size());

  Example example{finder.take_ids(), {}};
  example.labels.assign(example.ids.size(), no_target);
  for (const ChatText::Span& range : ranges) {
    for (std::size_t at = range.begin; at < std::min(range.end, example.ids.size()); ++at) {
      example.labels[at] = example.ids[at];
    }
  }
  // A token at the edge of a text may have become a part of an answer.
  const auto is_prompt = [&](Index at) {
    return at < std::ssize(example.ids) && example.labels[at] == no_target;
  };
  for (TokenSpan span : texts) {
    if (!example.prompt_texts.empty())
      span.begin = std::max(span.begin, example.prompt_texts.back().end);
    while (span.begin < span.end && !is_prompt(span.begin)) ++span.begin;
    while (span.begin < span.end && !is_prompt(span.end - 1)) --span.end;
    if (span.begin < span.end) example.prompt_texts.push_back(span);
  }
  return example;
}

}  // namespace lockstep
