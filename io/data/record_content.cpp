#include "io/data/record_content.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

std::vector<Token> aligned_with_ids(const Fields& fields, const char* name, std::size_t ids) {
  std::vector<Token> tokens = fields.tokens(name);
  if (tokens.size() == ids) return tokens;
  throw InputError(fmt::format("field \"{}\": expected {} entries like input_ids, found {}", name,
                               ids, tokens.size()));
}

// Rows need no padding here, so padding that a file brings is dropped.
void drop_padding(const std::vector<Token>& mask, Example& example) {
  const auto begin = std::find_if(mask.begin(), mask.end(), [](Token on) { return on != 0; });
  const auto end = std::find_if(begin, mask.end(), [](Token on) { return on != 1; });
  if (std::any_of(end, mask.end(), [](Token on) { return on != 0; })) {
    throw InputError(
        "field \"attention_mask\": expected one run of ones, with zeros only around it");
  }
  for (std::vector<Token>* tokens : {&example.ids, &example.labels}) {
    tokens->resize(end - mask.begin());
    tokens->erase(tokens->begin(), tokens->begin() + (begin - mask.begin()));
  }
}

Example pretokenised(const Fields& fields, bool classifies) {
  Example example{fields.tokens("input_ids"), {}};
  const std::size_t length = example.ids.size();
  const char* beside = classifies ? "token_type_ids" : "labels";
  example.labels = classifies ? std::vector<Token>(length) : example.ids;
  if (fields.has(beside)) example.labels = aligned_with_ids(fields, beside, length);
  if (fields.has("attention_mask")) {
    drop_padding(aligned_with_ids(fields, "attention_mask", length), example);
  }
  if (!classifies) return example;

  const std::vector<Token> types = std::exchange(example.labels, {});
  if (types.empty()) fields.refuse_value("input_ids", "at least one token");
  if (!std::ranges::is_sorted(types) || types.front() < 0 || types.back() > 1) {
    fields.refuse_value(beside, "zeros and then ones");
  }
  example.first_length = std::ranges::count(types, 0);
  return example;
}

std::string label_name(const Fields& fields, const std::string& name) {
  const Json& value = fields.at(name);
  if (value.is_boolean() || value.is_number_integer()) return value.dump();
  if (value.is_number()) {
    const double number = value.get<double>();
    if (number == std::trunc(number)) return fmt::format("{:.0f}", number);
  }
  if (!value.is_string() || trimmed(fields.text(name)).empty()) {
    fields.refuse_value(name, "a name or a whole number");
  }
  // pandas writes a column of whole numbers as 1.0 once any is missing.
  const std::string_view label = trimmed(fields.text(name));
  const std::size_t digits = label.find_first_not_of("-0123456789");
  const bool is_whole = digits > 0 && digits < label.size() && label.substr(digits) == ".0";
  return std::string(is_whole ? label.substr(0, digits) : label);
}

std::string role_of(const Fields& turn) {
  const std::string field = turn.has("from") && !turn.has("role") ? "from" : "role";
  std::string role = in_lower_case(trimmed(turn.text(field)));
  if (role == "user" || role == "human") return "user";
  if (role == "assistant" || role == "gpt" || role == "chatgpt" || role == "bot" ||
      role == "model") {
    return "assistant";
  }
  if (role == "tool" || role == "observation") return "tool";
  if (role == "system" || role == "developer") return role;
  turn.refuse_value(field, "system, user, human, assistant, gpt or tool");
}

std::string content_of(const Fields& turn) {
  const std::string field = turn.has("value") && !turn.has("content") ? "value" : "content";
  if (!turn.at(field).is_array()) return turn.text(field);
  std::string content;
  for (const Json& part : turn.at(field)) {
    if (!part.is_object() || !Fields(part).has("text")) turn.refuse_value(field, "text only");
    content += Fields(part).text("text");
  }
  return content;
}

Message message_of(const Json& entry) {
  if (!entry.is_object()) throw InputError("expected a role and content, found " + excerpt(entry));
  const Fields turn(entry);
  // Leaving these out would train on another chat than the one in the file.
  for (const char* name : {"tool_calls", "function_call", "reasoning_content"}) {
    if (turn.is_filled(name)) throw InputError(fmt::format("\"{}\" is not supported", name));
  }
  if (turn.is_filled("weight") && turn.at("weight") != 1) turn.refuse_value("weight", "1");
  return {role_of(turn), content_of(turn)};
}

void add_turns(const Fields& fields, const std::string& name, std::vector<Message>& messages) {
  if (fields.is_filled("tools") && fields.at("tools") != "[]") {
    throw InputError("\"tools\" is not supported");
  }
  Index number = 0;
  for (const Json& entry : fields.list(name)) {
    messages.push_back(in_context(fmt::format("field \"{}\", turn {}", name, ++number),
                                  [&] { return message_of(entry); }));
  }
  if (number == 0) fields.refuse_value(name, "at least one turn");
}

std::vector<Message> history_of(const Fields& fields) {
  std::vector<Message> messages;
  if (!fields.is_filled("history")) return messages;
  for (const Json& pair : fields.list("history")) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string()) {
      fields.refuse_value("history", "a list of [question, answer] pairs");
    }
    messages.insert(messages.end(), {{"user", pair[0]}, {"assistant", pair[1]}});
  }
  return messages;
}

}  // namespace

RecordContent RecordContent::read(const Fields& fields, const RecordFormat& format,
                                  Purpose purpose) {
  RecordContent content{RecordShape::of(fields, format, purpose)};
  const auto& [kind, first, second, label] = content.shape;
  const bool has_second =
      purpose == Purpose::continue_prompt ? fields.is_filled(second) : !second.empty();
  if (!label.empty()) content.label = label_name(fields, label);
  switch (kind) {
    case RecordShape::Kind::tokens:
      content.tokens = pretokenised(fields, purpose == Purpose::classify);
      break;
    case RecordShape::Kind::instruction:
      content.input = fields.text_if_any(fields.first_of({"input", "context"}));
      content.system = fields.text_if_any("system");
      content.messages = history_of(fields);
      [[fallthrough]];
    case RecordShape::Kind::text:
      content.text = fields.text(first);
      if (has_second) content.second = fields.text(second);
      break;
    case RecordShape::Kind::chat:
      add_turns(fields, first, content.messages);
      if (fields.is_filled("system") && content.messages.front().role != "system") {
        content.messages.insert(content.messages.begin(), {"system", fields.text("system")});
      }
      break;
    case RecordShape::Kind::exchange:
      if (fields.at(first).is_array()) {
        add_turns(fields, first, content.messages);
        if (has_second) add_turns(fields, second, content.messages);
        break;
      }
      content.messages.push_back({"user", fields.text(first)});
      if (has_second) content.messages.push_back({"assistant", fields.text(second)});
  }
  return content;
}

}  // namespace lockstep
