#include "io/records/record_shape.hpp"

#include <fmt/core.h>

#include <array>

#include "io/records/feedback_shape.hpp"
#include "io/records/fields.hpp"

namespace lockstep {
namespace {

using ShapeKind = RecordShape::Kind;
using Presence = Fields::Presence;

constexpr auto usual_pairs =
    std::to_array<std::pair<const char*, const char*>>({{"sentence1", "sentence2"},
                                                        {"text", "text_pair"},
                                                        {"text1", "text2"},
                                                        {"text_a", "text_b"},
                                                        {"premise", "hypothesis"},
                                                        {"question1", "question2"},
                                                        {"question", "sentence"},
                                                        {"#1 String", "#2 String"}});

std::string named_or(const std::string& named, const std::string& usual) {
  return named.empty() ? usual : named;
}

std::optional<RecordShape> shape_to_classify(const Fields& fields, const RecordFormat& format,
                                             Presence presence) {
  RecordShape shape{
      ShapeKind::text, format.text_field, format.pair_field,
      named_or(
          format.label_field,
          fields.first_of({"label", "labels", "Quality", "gold_label", "is_duplicate"}, presence))};
  if (format.allows_no_label && !fields.has(shape.label)) shape.label.clear();
  if (shape.label.empty() && !format.allows_no_label) return std::nullopt;
  if (!shape.first.empty()) return shape;
  if (shape.second.empty() && fields.has("input_ids", presence)) {
    return RecordShape{ShapeKind::tokens, "input_ids", "", shape.label};
  }
  for (const auto& [first, second] : usual_pairs) {
    if (!fields.has(first, presence) || !fields.has(named_or(shape.second, second), presence))
      continue;
    return RecordShape{ShapeKind::text, first, named_or(shape.second, second), shape.label};
  }
  shape.first = fields.first_of({"text", "sentence"}, presence);
  return shape.first.empty() ? std::nullopt : std::optional(shape);
}

/// Transcripts have a text and segments too, but theirs have no labels.
bool has_labelled_segments(const Fields& fields) {
  const OrderedJson& segments = fields.at("segments");
  if (segments.is_string()) return fields.text("segments").find("\"label\"") != std::string::npos;
  return segments.is_array() && !segments.empty() && segments.front().contains("label");
}

std::optional<RecordShape> shape_to_predict(const Fields& fields, const RecordFormat& format,
                                            bool needs_response, Presence presence) {
  if (!format.text_field.empty()) return RecordShape{ShapeKind::text, format.text_field};
  const auto has = [&](std::string_view name) { return fields.has(name, presence); };
  const std::string answer = fields.first_of({"completion", "response"}, presence);
  RecordShape exchange{ShapeKind::exchange, named_or(format.prompt_field, "prompt"),
                       named_or(format.response_field, answer)};
  if (!format.prompt_field.empty() || !format.response_field.empty()) {
    exchange.second =
        named_or(exchange.second, named_or(fields.first_of({"completion"}), "response"));
    if (!needs_response && !fields.has(exchange.second)) exchange.second = "";
    return exchange;
  }
  if (has("input_ids")) return RecordShape{ShapeKind::tokens, "input_ids"};
  if (has("prompt") && !answer.empty()) return exchange;

  const RecordShape text{ShapeKind::text, "text"};
  const RecordShape instruction{ShapeKind::instruction, "instruction",
                                fields.first_of({"output", "response"}, presence)};
  const bool is_alpaca = has("instruction") && !(needs_response && instruction.second.empty());
  const bool follows_first_release = format.encoding.follows_first_release;
  if (follows_first_release && has("text") &&
      !(is_alpaca && (format.encoding.chat_template == "alpaca" || !needs_response))) {
    return text;
  }
  const std::string turns =
      fields.first_of({"messages", "conversations", "conversation"}, presence);
  if (!turns.empty() && fields.at(turns) != "[]")
    return RecordShape{ShapeKind::chat, turns, follows_first_release ? "" : answer};
  if (is_alpaca) return instruction;
  if (has("query") && has("response") && !(follows_first_release && has("prompt")))
    return RecordShape{ShapeKind::instruction, "query", "response"};
  if (has("segments") && (!has("text") || has_labelled_segments(fields))) {
    return RecordShape{ShapeKind::segments, "segments"};
  }
  if (has("text")) return text;
  if (!needs_response && has("prompt")) return exchange;
  return std::nullopt;
}

/// An option that names the text or the answer says which part of such a record to learn.
void refuse_judged_answers(const Fields& fields, const RecordFormat& format) {
  if (!format.text_field.empty() || !format.response_field.empty()) return;
  for (const char* name : {"rejected", "rejected_response", "rejected_messages", "rejected_ids",
                           "rejected_input_ids", "non_preferred_output", "chosen"}) {
    if (!fields.is_filled(name) ||
        (fields.number(name) && !(fields.is_filled("chosen") && fields.is_filled("rejected"))))
      continue;
    refuse_field(
        name,
        "records of chosen and rejected answers are for --task dpo or reward; to learn the "
        "chosen ones, give --response-field chosen, or for whole chats --columns "
        "prompt=chosen,response=chosen");
  }
  if (fields.is_filled("completions") && fields.is_filled("labels")) {
    refuse_field("completions", R"(steps with "labels" are for training a reward model)");
  }
}

/// A chat of one exchange says no more than the prompt and answer beside it.
void refuse_longer_chat_beside(const Fields& fields, const RecordFormat& format,
                               const RecordShape& shape) {
  const bool is_chosen = !format.prompt_field.empty() || !format.response_field.empty();
  if (shape.kind != ShapeKind::exchange || is_chosen || fields.at(shape.first).is_array()) return;
  const std::string turns = fields.first_filled({"messages", "conversations", "conversation"});
  if (turns.empty() || !fields.at(turns).is_array() || fields.at(turns).size() <= 2) return;
  refuse_field(turns, fmt::format(R"(it has more turns than "prompt" and "{}"; choose with )"
                                  "--columns messages={} or --prompt-field prompt",
                                  shape.second, turns));
}

std::optional<RecordShape> usual_shape(const Fields& fields, const RecordFormat& format,
                                       Purpose purpose) {
  for (const Presence presence : {Presence::filled, Presence::not_null, Presence::named}) {
    if (format.encoding.follows_first_release && presence != Presence::named) continue;
    if (purpose == Purpose::classify && presence == Presence::filled) continue;
    auto shape = purpose == Purpose::classify
                     ? shape_to_classify(fields, format, presence)
                     : shape_to_predict(fields, format, purpose == Purpose::predict, presence);
    if (shape) return shape;
  }
  return std::nullopt;
}

/// The data of the tasks after fine-tuning has prompts to continue too.
std::optional<RecordShape> shape_to_continue(const Fields& fields, const RecordFormat& format) {
  auto usual = usual_shape(fields, format, Purpose::continue_prompt);
  const bool lacks_answer =
      !usual || (usual->is_conversation() && !fields.is_filled(usual->second));
  if (!lacks_answer || format.encoding.follows_first_release) return usual;
  auto pair = shape_of_pair(fields, format);
  if (pair && (!usual || (fields.is_filled(pair->second) && fields.is_filled(pair->rejected))))
    return pair;
  if (!usual && fields.has("prompt_ids")) return RecordShape{ShapeKind::tokens, "prompt_ids"};
  return usual;
}

bool is_after_fine_tuning(Purpose purpose) {
  return purpose == Purpose::prefer || purpose == Purpose::reward || purpose == Purpose::sample;
}

}  // namespace

std::optional<RecordShape> RecordShape::find(const Fields& fields, const RecordFormat& format,
                                             Purpose purpose) {
  if (purpose == Purpose::sample) return shape_of_prompt(fields, format);
  if (is_after_fine_tuning(purpose)) return shape_of_feedback(fields, format, purpose);
  return purpose == Purpose::continue_prompt ? shape_to_continue(fields, format)
                                             : usual_shape(fields, format, purpose);
}

RecordShape RecordShape::of(const Fields& fields, const RecordFormat& format, Purpose purpose) {
  const bool is_strict = purpose == Purpose::predict && !format.encoding.follows_first_release;
  if (is_strict) refuse_judged_answers(fields, format);
  if (auto shape = find(fields, format, purpose)) {
    if (is_strict) refuse_longer_chat_beside(fields, format, *shape);
    return *std::move(shape);
  }
  if (is_after_fine_tuning(purpose)) refuse_feedback_shape(fields, purpose);
  if (purpose == Purpose::classify) {
    if (format.allows_no_label) {
      fields.refuse(R"("text", or "sentence1" and "sentence2" (name others with --text-field and )"
                    "--pair-field)");
    }
    fields.refuse(
        R"("label" with "text", or with "sentence1" and "sentence2" (name others with )"
        "--label-field, --text-field and --pair-field; eval --predictions needs no label)");
  }
  fields.refuse(fmt::format(
      R"("text", "prompt" with "response", "instruction" with "output", "messages", )"
      R"("conversations" or "input_ids" (name others with --text-field, or --prompt-field and )"
      "--response-field{})",
      shape_to_classify(fields, {}, Presence::named) ? "; these suit --task classify"
      : fields.has("prompt") ? "; prompts alone suit --task grpo, or distill with --on-policy 1"
                             : ""));
}

bool RecordShape::fits(const std::vector<std::string>& names, const RecordFormat& format,
                       Purpose purpose) {
  JsonMembers members;
  members.reserve(names.size());
  for (const std::string& name : names) members.emplace_back(name, nullptr);
  const OrderedJson record = object_of(std::move(members));
  const Fields fields(record);
  try {
    const std::optional<RecordShape> shape = find(fields, format, purpose);
    const auto is_there = [&](const std::string& name) { return name.empty() || fields.has(name); };
    return shape && is_there(shape->first) && is_there(shape->second) && is_there(shape->label);
  } catch (const InputError&) {
    return true;  // It has a name in two spellings, which its first row will report.
  }
}

bool RecordShape::names(std::string_view field) const {
  return is_same_name(field, first) || is_same_name(field, second);
}

bool RecordShape::reads_beside(std::string_view field, const Fields& fields,
                               bool follows_first_release) const {
  if (!is_conversation() || !fields.is_filled(field) || names(field)) return false;
  if (follows_first_release) {
    if (kind != Kind::instruction) return kind == Kind::chat && field == "system";
    return is_among(field, {"system", "history", fields.first_of({"input", "context"})});
  }
  if (is_among(field, {"reasoning_content", "reasoning", "thinking"})) {
    // Some files say in such a field whether the answer reasons.
    return !second.empty() && fields.at(field).is_string() && !fields.number(field) &&
           !is_among(fields.text(field), {"on", "off"});
  }
  // Beside whole chats, these tell what the chat was made from.
  return kind != Kind::chat || !is_among(field, {"instruction", "input", "context", "query"});
}

bool RecordShape::asks_with(std::string_view field, bool has_roles) const {
  if (!is_conversation() || names(field)) return false;
  if (has_roles || kind == Kind::instruction) return true;
  return kind == Kind::chat && is_among(field, {"system", "tools", "chat_template_kwargs"});
}

std::string RecordShape::describe(const Fields& fields, const RecordFormat& format,
                                  Purpose purpose) const {
  std::string listed;
  const auto add = [&](std::string_view name) {
    if (!name.empty()) listed += fmt::format("{}\"{}\"", listed.empty() ? "" : ", ", name);
  };
  for (const std::string* name : {&first, &second, &rejected, &label}) add(*name);
  if (!rejected.empty() && purpose == Purpose::reward && fields.has("margin")) add("margin");
  if (kind == Kind::instruction) return listed + " as Alpaca records";
  for (const char* name :
       {"system", "system_prompt", "system_message", "history", "instruction", "input", "context",
        "query", "reasoning_content", "reasoning", "thinking", "tools", "functions", "documents"}) {
    if (purpose == Purpose::sample && !asks_with(name, false)) continue;
    if (reads_beside(name, fields, format.encoding.follows_first_release)) add(name);
  }
  return listed;
}

}  // namespace lockstep
