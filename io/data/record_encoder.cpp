#include "io/data/record_encoder.hpp"

#include <algorithm>

#include "io/data/fields.hpp"
#include "io/data/record_content.hpp"

namespace lockstep {
namespace {

/// The bounds of the last run of targets; an empty one at the start if there are none.
std::pair<Index, Index> last_targets(const std::vector<Token>& labels) {
  Index end = std::ssize(labels);
  while (end > 0 && labels[end - 1] == no_target) --end;
  Index begin = end;
  while (begin > 0 && labels[begin - 1] != no_target) --begin;
  return {begin, end};
}

std::string question_of(const RecordContent& instruction) {
  return instruction.input.empty() ? instruction.text : instruction.text + "\n" + instruction.input;
}

RecordContent read_content(const RawRecord& record, const Json& fields, const RecordFormat& format,
                           Purpose purpose) {
  if (!record.roles) return RecordContent::read(Fields(fields), format, purpose);
  const Json usual = record.roles->apply(fields, purpose == Purpose::predict);
  return RecordContent::read(Fields(usual), format, purpose);
}

}  // namespace

const TextEncoder& RecordEncoder::text_encoder() const {
  const std::lock_guard lock(opening_);
  if (failure_to_open_) std::rethrow_exception(failure_to_open_);
  if (text_encoder_) return *text_encoder_;
  try {
    return text_encoder_.emplace(model_folder_, format_.encoding);
  } catch (...) {
    failure_to_open_ = std::current_exception();
    throw;
  }
}

Example RecordEncoder::to_predict(const RecordContent& content) const {
  using enum RecordShape::Kind;
  if (content.shape.kind == tokens) return content.tokens;
  if (content.shape.kind == text) return text_encoder().text(content.text);
  has_used_template_ = true;
  if (content.shape.kind != instruction) return text_encoder().chat({content.messages}).back();

  const std::string& output = content.second.value();
  std::vector<Message> turns = content.messages;
  if (turns.empty()) {
    turns = text_encoder().instruction(content.text, content.input, content.system);
  } else {
    if (!content.system.empty()) turns.insert(turns.begin(), {"system", content.system});
    turns.push_back({"user", question_of(content)});
  }
  turns.push_back({"assistant", output});
  return text_encoder().chat({turns}).back();
}

EncodedRecord RecordEncoder::encode(const RawRecord& record) const {
  const Json fields = record.parse();
  EncodedRecord encoded{{}, {}, false, record.place()};
  in_context(encoded.origin, [&] {
    const RecordContent content = read_content(record, fields, format_, purpose());
    encoded.label = content.label;
    if (rules_.classifies && content.shape.kind == RecordShape::Kind::text) {
      encoded.examples = {text_encoder().to_classify(content.text,
                                                     content.second ? &*content.second : nullptr,
                                                     rules_.max_length, encoded.was_cut)};
    } else {
      encoded.examples = {to_predict(content)};
    }
    for (const Example& example : encoded.examples) rules_.check(example);
  });
  return encoded;
}

Prompt RecordEncoder::to_continue(RecordContent content) const {
  if (content.shape.kind == RecordShape::Kind::tokens) {
    rules_.check(content.tokens);
    return prompt(content.tokens);
  }
  if (content.shape.kind == RecordShape::Kind::text) {
    std::vector<Token> ids = text_encoder().text(content.text).ids;
    if (!ids.empty() && ids.back() == text_encoder().end_token()) ids.pop_back();
    return {ids, content.text};
  }
  if (content.shape.kind == RecordShape::Kind::instruction) {
    // Any answer shows where the answer starts.
    const std::optional<std::string> reference = std::exchange(content.second, std::string("A"));
    Example example = to_predict(content);
    example.ids.resize(last_targets(example.labels).first);
    return {example.ids, question_of(content), reference};
  }
  std::vector<Message>& turns = content.messages;
  std::optional<std::string> reference;
  if (turns.back().role == "assistant") {
    reference = turns.back().content;
    turns.pop_back();
  }
  if (turns.empty()) throw InputError("expected a turn before the assistant's answer");
  return {text_encoder().prompt({turns}).ids, turns.back().content, reference};
}

Prompt RecordEncoder::within_limit(Prompt prompt) const {
  const Index most = rules_.max_prompt_length;
  if (most > 0 && std::ssize(prompt.ids) > most) prompt.ids.resize(most);
  return prompt;
}

Prompt RecordEncoder::prompt(const RawRecord& record) const {
  const Json fields = record.parse();
  return in_context(record.place(), [&] {
    Prompt whole = to_continue(read_content(record, fields, format_, Purpose::continue_prompt));
    if (whole.ids.empty()) throw InputError("the prompt has no tokens");
    rules_.check({whole.ids, std::vector<Token>(whole.ids.size(), no_target)});
    return within_limit(std::move(whole));
  });
}

Prompt RecordEncoder::prompt(const Example& example) const {
  const auto [begin, end] = last_targets(example.labels);
  Prompt whole{example.ids, ""};
  if (begin > 0) {
    whole.ids.resize(begin);
    whole.reference_ids.assign(example.labels.begin() + begin, example.labels.begin() + end);
  }
  if (has_tokenizer(format_.encoding.tokenizer_in(model_folder_))) {
    whole.text = text_encoder().decode(whole.ids, true);
    if (begin > 0) whole.reference = text_encoder().decode(whole.reference_ids, true);
  }
  return within_limit(std::move(whole));
}

}  // namespace lockstep
