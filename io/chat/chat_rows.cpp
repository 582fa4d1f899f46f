#include "io/chat/chat_rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/chat/dropped_fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// The bytes of the whole characters that both texts start with.
std::size_t shared_start(std::string_view left, std::string_view right) {
  std::size_t length = std::ranges::mismatch(left, right).in1 - left.begin();
  while (length > 0 && length < left.size() && (left[length] & 0xc0) == 0x80) --length;
  return length;
}

/// The same, less the start of a tag such as `<|end|>` or `[INST]` in which they part.
std::size_t shared_tags(std::string_view left, std::string_view right) {
  constexpr std::size_t longest_tag = 64;
  const std::size_t length = shared_start(left, right);
  if (length == left.size() || length == right.size()) return length;
  const std::size_t last = left.substr(0, length).find_last_of("<>[] \n");
  const bool is_in_tag = last != std::string_view::npos && length - last < longest_tag &&
                         (left[last] == '<' || left[last] == '[');
  return is_in_tag ? last : length;
}

/// Every answer takes a rendering of all that precedes it, and may take a row of it.
void require_bounded_work(const Chat& chat) {
  constexpr std::size_t most = std::size_t{1} << 30;
  constexpr std::size_t bytes_for_a_turn = 256;
  std::size_t bytes = 0;
  std::size_t answers = 0;
  for (const Message& turn : chat.turns) {
    bytes += bytes_for_a_turn + turn.content.size() + turn.reasoning.size();
    answers += turn.is_target() ? 1 : 0;
  }
  if (answers * bytes <= most) return;
  throw InputError(fmt::format(
      "expected a chat whose answers times its bytes are at most 2^30, found {} answers in {} "
      "bytes; split it",
      answers, bytes));
}

/// From its own field, or from the tags at the start of the content.
std::string_view reasoning_of(const Message& answer) {
  const std::size_t end = answer.content.find("</think>");
  if (!answer.reasoning.empty() || end == std::string::npos) return trimmed(answer.reasoning);
  constexpr std::string_view opening = "<think>";
  std::string_view thought = std::string_view(answer.content).substr(0, end);
  if (thought.ends_with(plain_mark)) thought.remove_suffix(1);
  const std::size_t begin = thought.find(opening);
  return trimmed(begin == std::string_view::npos ? thought
                                                 : thought.substr(begin + opening.size()));
}

/// A text that a row may be made of.
struct Draft {
  jinja::Rendering rendering;
  std::size_t turns;  ///< How many of the chat's it holds.
  std::vector<ChatText::Span> answers = {};
  std::vector<std::size_t> answered_turns = {};
  bool has_restored_reasoning = false;

  const std::string& text() const { return rendering.text; }
};

class ChatWriter {
 public:
  ChatWriter(const ChatTemplate& chosen, const Chat& chat)
      : chosen_(chosen), chat_(chat), variables_(chosen.variables_of(chat)) {}

  std::vector<ChatText> rows() const {
    require_bounded_work(chat_);
    const std::size_t count = chat_.turns.size();
    std::vector<Draft> drafts;  // From the longest.
    if (count == 0 || !chat_.turns.back().is_target()) drafts.push_back({render(count), count});
    for (std::size_t turn = count; turn-- > 0;) {
      if (!chat_.turns[turn].is_target()) continue;
      Draft own = ending_with_answer(turn);
      refuse_dropped_fields(
          chosen_, chat_, {after_earlier_answer(turn), turn + 1, false, own.has_restored_reasoning},
          own.text());
      if (!drafts.empty() && moves_answer(own, drafts.back())) continue;
      if (!drafts.empty() && drafts.back().answers.empty()) drafts.pop_back();
      drafts.push_back(std::move(own));
    }
    std::vector<ChatText> texts;
    texts.reserve(drafts.size());
    for (; !drafts.empty(); drafts.pop_back()) texts.push_back(as_row(std::move(drafts.back())));
    return texts;
  }

  ChatText whole() const {
    ChatText row{render(chat_.turns.size()).text, {}};
    for (std::size_t turn = 0; turn < chat_.turns.size(); ++turn) {
      if (!chat_.turns[turn].is_target()) continue;
      const ChatText::Span answer{
          answer_begin(turn, prompt_for(turn), row.text, chat_.turns.size()),
          answer_end_in_whole(turn, row.text)};
      const std::size_t earliest = row.answers.empty() ? 0 : row.answers.back().end;
      if (answer.begin < earliest || answer.end < answer.begin) refuse_turn(turn);
      row.answers.push_back(answer);
    }
    return row;
  }

  ChatText without_answers(bool is_prompt) const {
    const Draft draft{render(chat_.turns.size(), is_prompt), chat_.turns.size()};
    return {draft.text(), {}, prompt_texts(draft, {}, is_prompt)};
  }

  std::string prompt_for(std::size_t turn) const {
    // Many templates look at the first message, and fail without one.
    return turn > 0 ? render(turn, true).text : "";
  }

  ChatTemplate::Surroundings around_answer(std::size_t turn, std::size_t turns) const {
    auto found = chosen_.around(first(turns), turn, variables_);
    if (!found) refuse_turn(turn);
    return *std::move(found);
  }

 private:
  std::span<const Message> first(std::size_t turns) const {
    return std::span(chat_.turns).first(turns);
  }
  jinja::Rendering render(std::size_t turns, bool asks_for_answer = false) const {
    return chosen_.render(first(turns), variables_, asks_for_answer);
  }

  [[noreturn]] void refuse_turn(std::size_t turn) const {
    chosen_.refuse(
        fmt::format("a finished chat does not start with the text of its prompt, and the answer in "
                    "turn {} cannot be found in it",
                    turn + 1));
  }

  std::size_t after_earlier_answer(std::size_t turn) const {
    while (turn > 0 && !chat_.turns[turn - 1].is_target()) --turn;
    return turn;
  }

  /// An answer is what its turn adds to the prompt. If `text`, which holds `turns`, does not start
  /// with that, the answer starts where a stand-in for it would.
  std::size_t answer_begin(std::size_t turn, const std::string& prompt, const std::string& text,
                           std::size_t turns) const {
    if (turn > 0 && text.starts_with(prompt)) return prompt.size();
    std::string head = around_answer(turn, turns).before;
    head.erase(head.find_last_not_of(' ') + 1);  // A space belongs to the word after it.
    if (text.starts_with(head)) return head.size();
    // Reasoning and calls stand where that has the opening of a plain answer.
    const std::size_t shared = shared_tags(text, head);
    const Message& answer = chat_.turns[turn];
    const bool is_plain = answer.reasoning.empty() && answer.calls.empty() &&
                          answer.content.find("</think>") == std::string::npos;
    if (is_plain || shared == 0) refuse_turn(turn);
    return shared;
  }

  std::size_t answer_end_in_whole(std::size_t turn, const std::string& whole_text) const {
    if (turn + 1 == chat_.turns.size()) return whole_text.size();
    if (const std::string text = render(turn + 1).text; whole_text.starts_with(text))
      return text.size();
    const std::string tail = around_answer(turn, chat_.turns.size()).after;
    if (!whole_text.ends_with(tail)) refuse_turn(turn);
    return whole_text.size() - tail.size() +
           shared_start(around_answer(turn, turn + 1).after, tail);
  }

  Draft ending_with_answer(std::size_t turn) const {
    const std::string prompt = prompt_for(turn);
    Draft draft{render(turn + 1), turn + 1, {}, {turn}};
    const bool has_prompts_history = draft.text().starts_with(prompt);
    const std::size_t begin = answer_begin(turn, prompt, draft.text(), turn + 1);
    draft.answers.push_back({begin, draft.text().size()});
    if (!has_prompts_history) restore_history(prompt, turn, draft);
    restore_reasoning(prompt, chat_.turns[turn], draft);
    return draft;
  }

  /// DeepSeek-R1's template opens the reasoning in its prompt, and drops it from every answer.
  static void restore_reasoning(const std::string& prompt, const Message& answer, Draft& draft) {
    if (!trimmed(prompt).ends_with("<think>")) return;
    const std::string thought(reasoning_of(answer));
    const std::string rest = draft.text().substr(draft.answers[0].begin);
    if (thought.empty() || rest.find("</think>") != std::string::npos) return;
    const std::string gap = prompt.ends_with('\n') ? "\n" : "";
    const std::size_t start = std::min(rest.find_first_not_of('\n'), rest.size());
    draft.rendering = {
        fmt::format("{0}{1}{2}</think>{2}{2}{3}", prompt, thought, gap, rest.substr(start)), {}};
    draft.answers = {{prompt.size(), draft.text().size()}};
    draft.has_restored_reasoning = true;
  }

  /// Some templates write earlier turns otherwise once the answer is there: Mistral's drops the
  /// system turn. The model meets them as the prompt has them.
  void restore_history(const std::string& prompt, std::size_t turn, Draft& draft) const {
    const auto asking = chosen_.around(first(turn), turn - 1, variables_, true);
    const auto answered = chosen_.around(first(turn + 1), turn - 1, variables_);
    if (!asking || !answered || asking->before == answered->before) return;
    if (!prompt.ends_with(asking->after) || !draft.text().ends_with(answered->after)) return;
    const std::size_t history = draft.text().size() - answered->after.size();
    const std::size_t restored = prompt.size() - asking->after.size();
    const auto moved = [&](std::size_t at) { return std::max(at, history) - history + restored; };
    draft.rendering.text.replace(0, history, prompt, 0, restored);
    const bool follows_prompt = draft.text().starts_with(prompt);
    draft.answers = {
        {follows_prompt ? prompt.size() : moved(draft.answers[0].begin), draft.text().size()}};
    auto blocks = render(turn, true).generated;
    std::erase_if(blocks, [&](const auto& block) { return block.second > restored; });
    for (const auto& [begin, end] : draft.rendering.generated) {
      if (end > history) blocks.emplace_back(moved(begin), moved(end));
    }
    draft.rendering.generated = std::move(blocks);
  }

  /// Whether a longer text has the answer too, with its context and the token that ends it. It may
  /// lack what closes a whole chat after that token, as with Phi-3.
  bool moves_answer(const Draft& own, Draft& longer) const {
    const std::size_t shared = shared_tags(own.text(), longer.text());
    if (shared < own.text().size()) {
      const std::string_view lacking = std::string_view(own.text()).substr(shared);
      const auto around = chosen_.around(first(own.turns), own.turns - 1, variables_);
      if (!around || !around->after.ends_with(lacking)) return false;
      const std::string_view ending = around->after;
      const bool has_end = !trimmed(ending.substr(0, ending.size() - lacking.size())).empty();
      if (!has_end && !trimmed(lacking).empty()) return false;
    }
    const std::size_t begin = own.answers[0].begin;
    if (shared < begin || (!longer.answers.empty() && shared > longer.answers.front().begin))
      return false;
    longer.answers.insert(longer.answers.begin(), {begin, shared});
    longer.answered_turns.push_back(own.turns - 1);
    return true;
  }

  /// The template's `{% generation %}` blocks, less those of turns that this row does not teach.
  std::vector<ChatText::Span> blocks_to_learn(const Draft& draft) const {
    const auto turns = first(draft.turns);
    const bool teaches_all =
        std::ranges::count(turns, "assistant", &Message::role) == std::ssize(draft.answers);
    std::vector<ChatText::Span> blocks;
    for (const auto& generated : draft.rendering.generated) {
      const ChatText::Span block{std::max(generated.first, blocks.empty() ? 0 : blocks.back().end),
                                 generated.second};
      const auto overlaps = [&](const ChatText::Span& answer) {
        return block.begin < answer.end && answer.begin < block.end;
      };
      if (block.begin < block.end && (teaches_all || std::ranges::any_of(draft.answers, overlaps)))
        blocks.push_back(block);
    }
    return blocks;
  }

  /// A text that is written once and as it is needs no stand-in.
  std::optional<ChatText::Span> place_of_turn(const Draft& draft, std::size_t turn,
                                              bool is_prompt) const {
    if (const auto found = only_place_of(chat_.turns[turn].content, draft.text())) return found;
    try {
      const auto around = chosen_.around(first(draft.turns), turn, variables_, is_prompt);
      if (!around || !draft.text().starts_with(around->before) ||
          !std::string_view(draft.text()).substr(around->before.size()).ends_with(around->after))
        return std::nullopt;
      return ChatText::Span{around->before.size(), draft.text().size() - around->after.size()};
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  static std::optional<ChatText::Span> only_place_of(std::string_view part, std::string_view text) {
    part = trimmed(part);
    const std::size_t at = text.find(part);
    if (at == std::string_view::npos || text.find(part, at + 1) != std::string_view::npos)
      return std::nullopt;
    return ChatText::Span{at, at + part.size()};
  }

  std::vector<ChatText::Span> prompt_texts(const Draft& draft,
                                           const std::vector<ChatText::Span>& answers,
                                           bool is_prompt) const {
    std::vector<ChatText::Span> found;
    for (std::size_t turn = 0; turn < draft.turns; ++turn) {
      const Message& message = chat_.turns[turn];
      if (message.content.empty() || !message.calls.empty() ||
          std::ranges::count(draft.answered_turns, turn) > 0)
        continue;
      if (const auto place = place_of_turn(draft, turn, is_prompt)) found.push_back(*place);
    }
    if (chat_.variables.contains("documents")) {
      for (const OrderedJson& document : chat_.variables["documents"]) {
        const OrderedJson* text = text_of_document(document);
        if (text == nullptr) continue;
        if (const auto place = only_place_of(text->get_ref<const std::string&>(), draft.text()))
          found.push_back(*place);
      }
    }
    std::ranges::sort(found, {}, &ChatText::Span::begin);
    std::vector<ChatText::Span> apart;
    for (const ChatText::Span& span : found) {
      const auto answer = std::ranges::upper_bound(answers, span.begin, {}, &ChatText::Span::end);
      const bool is_free = (answer == answers.end() || span.end <= answer->begin) &&
                           (apart.empty() || apart.back().end <= span.begin);
      if (is_free) apart.push_back(span);
    }
    return apart;
  }

  ChatText as_row(Draft draft) const {
    ChatText row{{}, draft.rendering.generated.empty() ? draft.answers : blocks_to_learn(draft)};
    row.prompt_texts = prompt_texts(draft, row.answers, false);
    row.text = std::move(draft.rendering.text);
    return row;
  }

  const ChatTemplate& chosen_;
  const Chat& chat_;
  jinja::Mapping variables_;
};

}  // namespace

std::vector<ChatText> rows_of_chat(const ChatTemplate& chosen, const Chat& chat) {
  return ChatWriter(chosen, chat).rows();
}

ChatText whole_chat(const ChatTemplate& chosen, const Chat& chat) {
  return ChatWriter(chosen, chat).whole();
}

ChatText prompt_of_chat(const ChatTemplate& chosen, const Chat& chat) {
  return ChatWriter(chosen, chat).without_answers(true);
}

ChatText finished_chat(const ChatTemplate& chosen, const Chat& chat) {
  return ChatWriter(chosen, chat).without_answers(false);
}

std::string text_after_last_answer(const ChatTemplate& chosen) {
  const Chat chat = shortest_chat();
  return ChatWriter(chosen, chat).around_answer(1, 2).after;
}

std::string prompting_as_it_answers(const ChatTemplate& chosen) {
  const Chat chat = shortest_chat();
  const ChatWriter writer(chosen, chat);
  const std::string prompt = writer.prompt_for(1);
  const ChatText whole = writer.whole();
  const std::string head = whole.text.substr(0, whole.answers.at(0).begin);
  const std::size_t shared = shared_start(prompt, head);
  if (shared == prompt.size()) return chosen.source().text;
  return with_prompt_ending(chosen.source().text, prompt.substr(shared), head.substr(shared));
}

}  // namespace lockstep
