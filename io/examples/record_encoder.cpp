#include "io/examples/record_encoder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/examples/feedback_encoder.hpp"
#include "io/records/fields.hpp"
#include "io/records/record_content.hpp"
#include "io/text/text.hpp"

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

Example without_targets(std::vector<Token> ids) {
  std::vector<Token> labels(ids.size(), no_target);
  return {std::move(ids), std::move(labels)};
}

/// Olmo's and Cohere's data have these on a turn, where only their own templates look.
void require_place_for_other_fields(const Chat& chat, const TextEncoder& encoder) {
  for (const Message& turn : chat.turns) {
    if (turn.other_fields.is_null()) continue;
    const Fields others(turn.other_fields);
    for (const char* name : {"functions", "function_calls", "tools", "tool_plan"}) {
      if (!others.is_filled(name)) continue;
      const std::string source = encoder.template_in_jinja();
      const auto reads = [&](const char* before) {
        return source.find(fmt::format("{}{}", before, name)) != std::string::npos;
      };
      if (reads(".") || reads("['") || reads("[\"") || reads("('") || reads("(\"")) continue;
      refuse_field(name, fmt::format("the template has no place for it in a {} turn", turn.role));
    }
  }
}

std::string special_token_at_start(const TextEncoder& encoder, std::string_view text) {
  constexpr std::size_t longest = 64;
  text = trimmed(text);
  const std::size_t end = text.substr(0, longest).find_first_of(">]");
  if (end == std::string_view::npos) return "";
  const std::string token = encoder.special_token_in(std::string(text.substr(0, end + 1)));
  return text.starts_with(token) ? token : "";
}

std::string special_token_at_end(const TextEncoder& encoder, std::string_view text) {
  text = trimmed(text);
  if (!text.ends_with('>') && !text.ends_with(']')) return "";
  const std::size_t start = text.find_last_of("<[");
  if (start == std::string_view::npos) return "";
  const std::string token = encoder.special_token_in(std::string(text.substr(start)));
  return text.ends_with(token) ? token : "";
}

void add_system_turn(const std::string& system, RecordChat& conversation) {
  std::vector<Message>& turns = conversation.chat.turns;
  const Message& first = turns.front();
  if (system.empty() || (first.role == "system" && first.content == system)) return;
  if (first.role == "system" || first.role == "developer") {
    throw InputError(
        "the record has a system turn of its own, and --system gives another; leave one out");
  }
  turns.insert(turns.begin(), {"system", system});
  if (conversation.instruction) conversation.instruction->system = system;
}

void refuse_system_turn(const RecordFormat& format) {
  if (format.system.empty()) return;
  throw InputError("--system needs a prompt or a chat; plain text and tokens have no turns");
}

}  // namespace

/// A record's fields under their usual names, which `--columns` may have to give them.
class RecordEncoder::UsualFields {
 public:
  UsualFields(const RawRecord& record, const OrderedJson& object, const RecordFormat& format)
      : roles(record.roles.get()),
        given(object, record.file->columns.empty() ? record.cells.front() : std::string_view()),
        format_(format) {}

  /// Calls `use(fields, shape)`.
  auto with_shape(Purpose purpose, const auto& use) const {
    return with_fields(purpose, [&](const Fields& fields) {
      return use(fields, RecordShape::of(fields, format_, purpose));
    });
  }

  RecordContent content(Purpose purpose) const {
    RecordContent read = with_fields(purpose, [&](const Fields& fields) {
      return RecordContent::read(fields, format_, purpose);
    });
    if (roles != nullptr && !read.left_out_by.empty()) read.left_out_by = roles->field("label");
    return read;
  }

  const ColumnRoles* roles;
  Fields given;

 private:
  template <class Use>
  std::invoke_result_t<Use, const Fields&> with_fields(Purpose purpose, const Use& use) const {
    if (roles == nullptr) return use(given);
    const bool needs_response = purpose != Purpose::continue_prompt && purpose != Purpose::sample;
    const OrderedJson usual = roles->apply(given, needs_response);
    return use(Fields(usual));
  }

  const RecordFormat& format_;
};

Purpose RecordEncoder::purpose() const {
  if (rules_.task == Task::dpo) return Purpose::prefer;
  if (rules_.task == Task::reward) return Purpose::reward;
  if (rules_.task == Task::grpo) return Purpose::sample;
  if (rules_.accepts_prompts) return Purpose::continue_prompt;
  return rules_.classifies ? Purpose::classify : Purpose::predict;
}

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

Chat RecordEncoder::worded(RecordChat conversation) const {
  has_used_template_ = true;
  Chat chat = std::move(conversation.chat);
  require_place_for_other_fields(chat, text_encoder());
  if (!conversation.instruction) return chat;
  const auto& [text, input, system] = conversation.instruction.value();
  std::vector<Message> turns = text_encoder().instruction(text, input, system);
  if (chat.turns.back().role == "assistant") turns.push_back(std::move(chat.turns.back()));
  chat.turns = std::move(turns);
  return chat;
}

std::vector<Example> RecordEncoder::to_predict(RecordContent content) const {
  using Kind = RecordShape::Kind;
  if (content.shape.kind == Kind::tokens) return std::move(content.tokens);
  if (content.shape.is_conversation())
    return text_encoder().chat(worded(std::move(content.conversation)));
  std::vector<Example> examples;
  examples.push_back(content.shape.kind == Kind::text ? text_encoder().text(content.text)
                                                      : text_encoder().segments(content.segments));
  return examples;
}

/// A prompt or answer may well speak of special tokens, so only one at its edge counts.
std::string RecordEncoder::spelled_token(const RecordContent& content) const {
  const Chat& chat = content.conversation.chat;
  if (format_.encoding.follows_first_release || chat.needs_template ||
      content.shape.kind == RecordShape::Kind::tokens) {
    return "";
  }
  const TextEncoder& encoder = text_encoder();
  std::string token = content.text.empty() ? "" : encoder.special_token_in(content.text);
  for (const TextEncoder::Segment& segment : content.segments) {
    if (token.empty()) token = encoder.special_token_in(segment.text);
  }
  for (const Message& turn : chat.turns) {
    if (token.empty() && turn.role == "user") token = special_token_at_start(encoder, turn.content);
    if (token.empty()) token = special_token_at_end(encoder, turn.content);
  }
  return token;
}

void RecordEncoder::encode_usual(const UsualFields& fields, EncodedRecord& encoded) const {
  RecordContent content = fields.content(rules_.classifies ? Purpose::classify : Purpose::predict);
  encoded.label = content.label;
  if (!content.left_out_by.empty()) {
    const bool is_weight =
        fields.roles == nullptr &&
        is_among(content.left_out_by, {"weight", "sample_weight", "loss_weight", "loss_scale"});
    encoded.left_out = fmt::format("\"{}\": {}", content.left_out_by, is_weight ? "0" : "false");
  } else if (rules_.classifies && content.shape.kind == RecordShape::Kind::text) {
    encoded.examples.push_back(
        text_encoder().to_classify(content.text, content.second ? &*content.second : nullptr,
                                   rules_.max_length, encoded.was_cut));
  } else {
    encoded.spelled_token = spelled_token(content);
    encoded.examples = to_predict(std::move(content));
  }
  for (const Example& example : encoded.examples) rules_.check(example);
}

void RecordEncoder::encode_to_sample(const UsualFields& fields, EncodedRecord& encoded) const {
  const ColumnRoles* roles = fields.roles;
  PromptContent content =
      fields.with_shape(Purpose::sample, [&](const Fields& usual, const RecordShape& shape) {
        return PromptContent::read(usual, shape, roles != nullptr);
      });
  const std::string asking = roles != nullptr ? roles->main_field() : content.asked.shape.first;
  JsonMembers others;
  for (const auto& item : fields.given.all().items()) {
    if (!is_same_name(item.key(), asking)) others.emplace_back(item.key(), item.value());
  }
  JsonMembers record{{"prompt", std::move(content.prompt)},
                     {"record", object_of(std::move(others))}};
  if (!content.reference.is_null()) record.emplace_back("reference", std::move(content.reference));
  encoded.remarks.record =
      object_of(std::move(record)).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
  FeedbackEncoder(*this).encode_prompt(std::move(content.asked), encoded);
}

bool RecordEncoder::encode_unanswered(const UsualFields& fields, EncodedRecord& encoded) const {
  const bool may_be_prompt = fields.with_shape(
      Purpose::continue_prompt, [](const Fields& usual, const RecordShape& shape) {
        return shape.rejected.empty() && !usual.is_filled(shape.second) &&
               (shape.is_conversation() || shape.first == "prompt_ids") &&
               field_that_excludes(usual, shape).empty();
      });
  if (!may_be_prompt) return false;
  RecordContent content = fields.content(Purpose::continue_prompt);
  const std::vector<Message>& turns = content.conversation.chat.turns;
  if (!turns.empty() && turns.back().role == "assistant") return false;
  FeedbackEncoder(*this).encode_prompt(std::move(content), encoded);
  return true;
}

EncodedRecord RecordEncoder::encode(const RawRecord& record) const {
  const OrderedJson object = record.parse();
  EncodedRecord encoded{.origin = record.place()};
  in_context(encoded.origin, [&] {
    const UsualFields fields(record, object, format_);
    if (purpose() == Purpose::sample) {
      encode_to_sample(fields, encoded);
    } else if (rules_.reads_feedback()) {
      fields.with_shape(purpose(), [&](const Fields& usual, const RecordShape& shape) {
        FeedbackEncoder(*this).encode(FeedbackContent::read(usual, shape, purpose()), encoded);
      });
    } else if (!rules_.accepts_prompts || !encode_unanswered(fields, encoded)) {
      encode_usual(fields, encoded);
    }
  });
  return encoded;
}

/// The last turn. Calls and reasoning are as the template writes them, and so as a model would.
std::string RecordEncoder::reference_of(Chat chat) const {
  const Message& answer = chat.turns.back();
  if (answer.calls.empty() && answer.reasoning.empty()) return answer.content;
  for (Message& turn : chat.turns) turn.is_context = &turn != &answer && turn.role == "assistant";
  std::vector<Token> targets = text_encoder().chat(chat).back().labels;
  std::erase(targets, no_target);
  return std::string(trimmed(text_encoder().decode(targets, true)));
}

Prompt RecordEncoder::to_answer(RecordContent content) const {
  const std::vector<Message>& given = content.conversation.chat.turns;
  const bool has_answer = given.back().role == "assistant";
  if (has_answer && given.size() == 1) {
    throw InputError("expected a turn before the assistant's answer");
  }
  Prompt prompt{{}, given[given.size() - (has_answer ? 2 : 1)].content};
  add_system_turn(format_.system, content.conversation);
  Chat chat = worded(std::move(content.conversation));
  if (chat.turns.back().is_target() && content.left_out_by.empty())
    prompt.reference = reference_of(chat);
  if (has_answer) chat.turns.pop_back();
  if (format_.encoding.follows_first_release &&
      content.shape.kind == RecordShape::Kind::instruction) {
    chat.turns.push_back({"assistant", "A"});  // Any answer shows where the answer starts.
    Example example = text_encoder().chat(chat).back();
    example.ids.resize(last_targets(example.labels).first);
    prompt.ids = within_limit(without_targets(std::move(example.ids)));
  } else {
    prompt.ids = within_limit(text_encoder().prompt(chat));
  }
  return prompt;
}

Prompt RecordEncoder::to_continue(RecordContent content) const {
  if (content.shape.is_conversation()) return to_answer(std::move(content));
  if (content.shape.kind != RecordShape::Kind::text) {
    const Example last = to_predict(std::move(content)).back();
    rules_.check(last);
    return prompt(last);
  }
  refuse_system_turn(format_);
  std::vector<Token> ids = text_encoder().text(content.text).ids;
  if (!ids.empty() && ids.back() == text_encoder().end_token()) ids.pop_back();
  return {within_limit(without_targets(std::move(ids))), content.text};
}

std::vector<Token> RecordEncoder::within_limit(Example prompt) const {
  rules_.shorten_prompt(prompt);
  return std::move(prompt.ids);
}

Prompt RecordEncoder::prompt_in(const UsualFields& fields) const {
  const Purpose purpose = purpose_of_prompts();
  return fields.with_shape(purpose, [&](const Fields& usual, const RecordShape& shape) -> Prompt {
    if (purpose == Purpose::sample)
      return FeedbackEncoder(*this).prompt(
          PromptContent::read(usual, shape, fields.roles != nullptr));
    if (shape.rejected.empty() && shape.label.empty()) return to_continue(fields.content(purpose));
    return FeedbackEncoder(*this).prompt(
        FeedbackContent::read(usual, shape, Purpose::continue_prompt));
  });
}

Prompt RecordEncoder::prompt(const RawRecord& record) const {
  const OrderedJson object = record.parse();
  return in_context(record.place(), [&] {
    Prompt prompt = prompt_in(UsualFields(record, object, format_));
    if (prompt.ids.empty()) throw InputError("the prompt has no tokens");
    rules_.check(without_targets(prompt.ids));
    return prompt;
  });
}

Prompt RecordEncoder::prompt(const Example& example) const {
  refuse_system_turn(format_);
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
  whole.ids = within_limit(without_targets(std::move(whole.ids)));
  return whole;
}

}  // namespace lockstep
