#include "io/examples/feedback_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/chat/chat_template.hpp"
#include "io/chat/dropped_fields.hpp"

namespace lockstep {
namespace {

Index shared_tokens(const Example& one, const Example& other) {
  return std::ranges::mismatch(one.ids, other.ids).in1 - one.ids.begin();
}

void set_targets(Example& example, Index begin, Index end) {
  std::copy(example.ids.begin() + begin, example.ids.begin() + end, example.labels.begin() + begin);
}

/// Makes the prompt end after exactly so many tokens.
void start_answer_at(Example& example, Index start) {
  set_targets(example, start, std::max(start, prompt_length(example)));
  std::fill_n(example.labels.begin(), start, no_target);
  std::erase_if(example.prompt_texts, [&](TokenSpan text) { return text.end > start; });
}

/// The same for records that have the same prompt, and 0 if it has none.
std::uint64_t key_of_prompt(const FeedbackContent& content) {
  constexpr std::size_t too_long_for_chance = 32;
  const RecordContent& answer = content.answers.front();
  const std::size_t size = content.prompt_size;
  std::uint64_t key = 0;
  if (answer.shape.is_conversation()) {
    for (const Message& turn : std::span(answer.conversation.chat.turns).first(size))
      key = hash_with(key, turn.content);
  } else if (!answer.tokens.empty()) {
    if (!answer.shape.first.empty() && size > 0)
      key = hash_of_tokens(std::span(answer.tokens.front().ids).first(size));
  } else if (size >= too_long_for_chance) {
    key = hash_with(key, answer.text.substr(0, size));
  }
  return key;
}

void leave_out_record(EncodedRecord& encoded, std::string reason) {
  encoded.examples.clear();
  encoded.left_out = std::move(reason);
}

bool is_equal_pair(const std::vector<Example>& rows) {
  return rows.size() == 2 && rows.front().ids == rows.back().ids;
}

}  // namespace

Example FeedbackEncoder::asking(RecordContent asked) const {
  if (asked.shape.is_conversation())
    return records_.text_encoder().prompt(records_.worded(std::move(asked.conversation)));
  Example example;
  if (asked.tokens.empty()) {
    const TextEncoder& encoder = records_.text_encoder();
    example.ids = encoder.text(asked.text).ids;
    if (!example.ids.empty() && example.ids.back() == encoder.end_token()) example.ids.pop_back();
  } else {
    example.ids = std::move(asked.tokens.front().ids);
  }
  example.labels.assign(example.ids.size(), no_target);
  return example;
}

Example FeedbackEncoder::chat_to_learn(RecordChat conversation, std::size_t prompt_turns) const {
  const TextEncoder& encoder = records_.text_encoder();
  const std::size_t answer_turns = conversation.chat.turns.size() - prompt_turns;
  Chat chat = records_.worded(std::move(conversation));
  const auto answer = chat.turns.end() - static_cast<Index>(answer_turns);
  for (Message& turn : std::span(chat.turns.begin(), answer))
    turn.is_context = turn.role == "assistant";
  std::vector<Example> rows = encoder.chat(chat);
  if (rows.size() > 1) {
    throw InputError(
        "the answers differ in several turns, and the template writes a turn otherwise once "
        "another "
        "follows it; end both at the first answer in which they differ");
  }
  Example example = std::move(rows.front());
  if (!encoder.chat_template().has_generation_blocks()) return example;
  // As in TRL, an answer is all that follows its prompt, whatever the template marks.
  chat.turns.erase(answer, chat.turns.end());
  const Example prompt = encoder.prompt(chat);
  if (shared_tokens(prompt, example) == std::ssize(prompt.ids))
    start_answer_at(example, std::ssize(prompt.ids));
  for (std::size_t at = example.ids.size(); at > 1 && example.labels[at - 1] == no_target; --at)
    example.labels[at - 1] = example.ids[at - 1];
  return example;
}

Example FeedbackEncoder::to_learn(RecordContent answer, std::size_t prompt_size) const {
  if (answer.shape.is_conversation())
    return chat_to_learn(std::move(answer.conversation), prompt_size);
  if (!answer.tokens.empty()) {
    Example example = std::move(answer.tokens.front());
    example.first_length = 0;
    start_answer_at(example, static_cast<Index>(prompt_size));
    return example;
  }
  // Two texts may part within a word, which keeps its usual tokens.
  Example example = records_.text_encoder().text(answer.text);
  answer.text.resize(prompt_size);
  start_answer_at(example, shared_tokens(example, asking(std::move(answer))));
  return example;
}

Example FeedbackEncoder::to_score(RecordContent answer, bool refuses_lost_fields) const {
  if (!answer.tokens.empty()) {
    Example example = std::move(answer.tokens.front());
    if (example.labels.empty()) example.labels = example.ids;
    example.is_given = true;
    return example;
  }
  const TextEncoder& encoder = records_.text_encoder();
  if (!answer.shape.is_conversation()) {
    return rules_.has_encoder || answer.second ? encoder.framed_to_score(answer.text, answer.second)
                                               : encoder.text_to_score(answer.text);
  }
  if (!rules_.has_encoder || encoder.chat_template().exists())
    return encoder.chat_to_score(records_.worded(std::move(answer.conversation)),
                                 refuses_lost_fields);
  const Chat& chat = answer.conversation.chat;
  refuse_all_but_content(chat);
  if (chat.turns.size() == 1) return encoder.framed_to_score(chat.turns.back().content, {});
  std::string prompt = chat.turns.front().content;
  for (std::size_t turn = 1; turn + 1 < chat.turns.size(); ++turn)
    prompt.append("\n").append(chat.turns[turn].content);
  return encoder.framed_to_score(prompt, chat.turns.back().content);
}

// The longer answer decides how much of the prompt stays, for both.
void FeedbackEncoder::fit_answers(EncodedRecord& encoded) const {
  std::vector<Example>& rows = encoded.examples;
  const Index start = std::min({shared_tokens(rows.front(), rows.back()),
                                prompt_length(rows.front()), prompt_length(rows.back())});
  for (Example& row : rows) start_answer_at(row, start);
  Example longest = rows.front().ids.size() >= rows.back().ids.size() ? rows.front() : rows.back();
  set_targets(longest, start, std::ssize(longest.ids));
  const ExampleFacts facts = rules_.cut(longest);
  encoded.was_cut = facts.was_cut;
  encoded.prompt_was_cut = facts.prompt_was_cut;
  const Index kept = prompt_length(longest);
  for (Example& row : rows) {
    row.ids.erase(row.ids.begin(), row.ids.begin() + start);
    row.ids.insert(row.ids.begin(), longest.ids.begin(), longest.ids.begin() + kept);
    row.labels.erase(row.labels.begin(), row.labels.begin() + (start - kept));
    row.ids.resize(std::min(std::ssize(row.ids), rules_.max_length));
    row.labels.resize(row.ids.size());
    row.prompt_texts.clear();
  }
  if (std::ranges::any_of(rows, [](const Example& row) { return count_targets(row) == 0; })) {
    leave_out_record(encoded, facts.was_cut ? fmt::format("--seq-len {} cuts an answer to nothing",
                                                          rules_.max_length)
                                            : "an answer is empty");
  } else if (is_equal_pair(rows)) {
    leave_out_record(
        encoded, fmt::format("the two answers are equal within --seq-len {}", rules_.max_length));
  }
}

void FeedbackEncoder::fit_scored(EncodedRecord& encoded) const {
  bool is_too_long = false;
  for (Example& row : encoded.examples) {
    encoded.prompt_was_cut |= rules_.shorten_prompt(row);
    is_too_long |= std::ssize(row.ids) > rules_.max_length;
    rules_.fit_to_score(row);
  }
  encoded.was_cut = is_too_long;
  if (is_too_long && encoded.feedback == Feedback::pairs) {
    leave_out_record(encoded,
                     fmt::format("the pair is longer than --seq-len {}", rules_.max_length));
  } else if (is_equal_pair(encoded.examples)) {
    leave_out_record(encoded, fmt::format("the two texts are equal within --max-prompt-len {}",
                                          rules_.max_prompt_length));
  }
}

void FeedbackEncoder::encode(FeedbackContent content, EncodedRecord& encoded) const {
  encoded.feedback = content.feedback;
  encoded.left_out = content.left_out;
  if (content.answers.empty()) return;
  encoded.remarks = {content.value, key_of_prompt(content)};
  for (RecordContent& answer : content.answers) {
    if (encoded.spelled_token.empty()) encoded.spelled_token = records_.spelled_token(answer);
    encoded.examples.push_back(rules_.classifies
                                   ? to_score(std::move(answer))
                                   : to_learn(std::move(answer), content.prompt_size));
    rules_.check(encoded.examples.back());
  }
  if (encoded.remarks.prompt_key == 0)
    encoded.remarks.prompt_key = hash_of_tokens(encoded.examples.front().ids);
  if (is_equal_pair(encoded.examples))
    return leave_out_record(encoded, "the two answers are equal");
  rules_.classifies ? fit_scored(encoded) : fit_answers(encoded);
}

void FeedbackEncoder::encode_prompt(RecordContent asked, EncodedRecord& encoded) const {
  encoded.spelled_token = records_.spelled_token(asked);
  Example row = asking(std::move(asked));
  rules_.check(row);
  encoded.is_prompt = true;
  encoded.prompt_was_cut = rules_.shorten_prompt(row);
  encoded.remarks.prompt_key = hash_of_tokens(row.ids);
  if (row.ids.empty()) {
    encoded.left_out = "the prompt has no tokens";
  } else if (std::ssize(row.ids) >= rules_.max_length) {
    encoded.left_out = fmt::format("the prompt leaves no room for an answer within --seq-len {}",
                                   rules_.max_length);
  } else {
    encoded.examples.push_back(std::move(row));
  }
}

Prompt FeedbackEncoder::prompt(PromptContent content) const {
  RecordContent& asked = content.asked;
  Prompt found{{}, asked.text};
  if (!asked.tokens.empty()) {
    found = records_.prompt(asking(std::move(asked)));
  } else {
    if (asked.shape.is_conversation()) found.text = asked.conversation.chat.turns.back().content;
    found.ids = records_.within_limit(asking(std::move(asked)));
  }
  if (content.reference.is_string()) found.reference = content.reference.get<std::string>();
  return found;
}

Prompt FeedbackEncoder::prompt(FeedbackContent content) const {
  RecordContent& answer = content.answers.front();
  Prompt found;
  if (answer.shape.is_conversation()) {
    std::vector<Message>& turns = answer.conversation.chat.turns;
    turns.erase(turns.begin() + static_cast<Index>(content.prompt_size) + 1, turns.end());
    found = records_.to_answer(std::move(answer));
  } else {
    found = records_.prompt(to_learn(std::move(answer), content.prompt_size));
  }
  if (content.feedback == Feedback::labels && content.value == 0) return {found.ids, found.text};
  return found;
}

}  // namespace lockstep
