#include "io/records/feedback_shape.hpp"

#include <algorithm>

#include "io/records/turn_fields.hpp"

namespace lockstep {
namespace {

/// Empty fields count last, as in a table that has the columns of several forms.
std::string best_of(const Fields& fields, Fields::Names names, const std::string& named = "") {
  if (!named.empty()) return named;
  const std::string filled = fields.first_filled(names);
  return filled.empty() ? fields.first_of(names) : filled;
}

std::string prompt_field_of(const Fields& fields, const RecordFormat& format) {
  return best_of(fields,
                 {"prompt", "messages", "conversations", "conversation", "instruction", "question",
                  "problem", "query", "input"},
                 format.prompt_field);
}

RecordShape::Kind kind_of_prompt(const std::string& name) {
  if (is_among(name, {"messages", "conversations", "conversation"})) return RecordShape::Kind::chat;
  return name == "instruction" ? RecordShape::Kind::instruction : RecordShape::Kind::exchange;
}

bool field_has_turns(const Fields& fields, const std::string& name) {
  return fields.is_filled(name) &&
         (fields.at(name).is_structured() || spells_turns(fields.at(name)));
}

/// Whether the answer is a whole chat, beside which a prompt only repeats a part of it.
bool is_whole_chat(const Fields& fields, const std::string& answer, const std::string& prompt) {
  if (!field_has_turns(fields, answer)) return false;
  if (prompt.empty()) return true;
  const std::vector<Message> turns = read_turns(fields, answer, false);
  if (turns.empty() || turns.front().role == "assistant") return false;
  if (!field_has_turns(fields, prompt)) return true;
  const std::vector<Message> asked = read_turns(fields, prompt, false);
  return !asked.empty() && asked.front().role == turns.front().role &&
         asked.front().content == turns.front().content;
}

bool starts_with_prompt(const Fields& fields, const RecordShape& pair) {
  constexpr Index too_long_for_chance = 32;
  if (pair.kind == RecordShape::Kind::chat) {
    const std::vector<Message> turns = read_turns(fields, pair.second, false);
    return !turns.empty() && turns.front().role != "assistant";
  }
  const std::string& chosen = fields.text(pair.second);
  return std::ranges::mismatch(chosen, fields.text(pair.rejected)).in1 - chosen.begin() >=
         too_long_for_chance;
}

bool names_texts(const RecordFormat& format) {
  return !format.prompt_field.empty() || !format.response_field.empty() ||
         !format.text_field.empty();
}

std::optional<RecordShape> shape_of_one_answer(const Fields& fields, const RecordFormat& format,
                                               Purpose purpose, const std::string& label) {
  const RecordShape ids{RecordShape::Kind::tokens, "prompt_ids", "completion_ids"};
  if (!names_texts(format) && fields.is_filled(ids.second)) return ids;
  auto shape = RecordShape::find(fields, format, Purpose::predict);
  if (shape && shape->is_conversation()) return shape;
  if (fields.has(ids.second) && !shape) return ids;
  if (purpose != Purpose::reward) return std::nullopt;
  RecordFormat labelled = format;
  labelled.label_field = label;
  return RecordShape::find(fields, labelled, Purpose::classify);
}

}  // namespace

std::optional<RecordShape> shape_of_pair(const Fields& fields, const RecordFormat& format) {
  const std::string rejected = best_of(fields, {"rejected", "rejected_response"});
  if (fields.has("rejected_ids") && !names_texts(format) &&
      (fields.is_filled("rejected_ids") || !fields.is_filled(rejected))) {
    return RecordShape{RecordShape::Kind::tokens, fields.first_filled({"prompt_ids"}), "chosen_ids",
                       "", "rejected_ids"};
  }
  const std::string chosen = best_of(fields, {"chosen", "chosen_response"}, format.response_field);
  if (chosen.empty() || rejected.empty()) return std::nullopt;
  const std::string prompt = prompt_field_of(fields, format);
  if (is_whole_chat(fields, fields.is_filled(chosen) ? chosen : rejected, prompt))
    return RecordShape{RecordShape::Kind::chat, "", chosen, "", rejected};
  return RecordShape{prompt.empty() ? RecordShape::Kind::text : kind_of_prompt(prompt), prompt,
                     chosen, "", rejected};
}

std::optional<RecordShape> shape_of_feedback(const Fields& fields, const RecordFormat& format,
                                             Purpose purpose) {
  const bool may_be_pair = format.label_field.empty() && format.text_field.empty();
  auto pair = may_be_pair ? shape_of_pair(fields, format) : std::nullopt;
  const std::string label = purpose == Purpose::reward
                                ? best_of(fields, {"score", "label", "reward"}, format.label_field)
                                : best_of(fields, {"kto_tag", "label"}, format.label_field);
  if (pair && (fields.is_filled(pair->rejected) || !fields.is_filled(label))) return pair;
  if (label.empty()) return pair;
  auto shape = shape_of_one_answer(fields, format, purpose, label);
  if (!shape) return pair;
  shape->label = label;
  return shape;
}

std::optional<RecordShape> shape_of_prompt(const Fields& fields, const RecordFormat& format) {
  const std::string prompt = format.text_field.empty() ? prompt_field_of(fields, format) : "";
  const std::string reference =
      best_of(fields, {"completion", "response", "output", "answer"}, format.response_field);
  const bool has_text = fields.is_filled(prompt) && is_among(prompt, {"prompt", "messages"});
  const bool has_ids = fields.is_filled("prompt_ids") ? !has_text : prompt.empty();
  if (has_ids && fields.has("prompt_ids") && format.prompt_field.empty() &&
      format.text_field.empty()) {
    return RecordShape{RecordShape::Kind::tokens, "prompt_ids", reference};
  }
  if (!prompt.empty()) return RecordShape{kind_of_prompt(prompt), prompt, reference};
  const std::string text = best_of(fields, {"text"}, format.text_field);
  if (text.empty()) return std::nullopt;
  return RecordShape{RecordShape::Kind::text, text, reference};
}

void refuse_unread_prompt(const Fields& fields, const RecordShape& shape) {
  if (!shape.first.empty() || shape.kind == RecordShape::Kind::tokens ||
      !fields.is_filled(shape.second) || !fields.is_filled(shape.rejected) ||
      starts_with_prompt(fields, shape))
    return;
  for (const auto& field : fields.all().items()) {
    const std::string& name = field.key();
    if (!fields.is_filled(name) || fields.number(name) ||
        is_among(name, {shape.second, shape.rejected, "id", "source"}))
      continue;
    refuse_field(name,
                 "the pair has no prompt in a usual field; if this is it, name it with "
                 "--prompt-field, and otherwise give --columns chosen=" +
                     shape.second + ",rejected=" + shape.rejected);
  }
}

void refuse_feedback_shape(const Fields& fields, Purpose purpose) {
  if (purpose == Purpose::sample) {
    fields.refuse(R"("prompt", "messages", "instruction", "question" or "prompt_ids" (name )"
                  "another with --prompt-field)");
  }
  if (purpose == Purpose::reward) {
    fields.refuse(R"("chosen" with "rejected", or "score" with "text", "messages" or "prompt" and )"
                  R"("completion" (name others with --columns or --label-field))");
  }
  fields.refuse(R"("chosen" with "rejected", or "label" with "messages" or "prompt" and )"
                R"("completion" (name others with --columns or --label-field))");
}

}  // namespace lockstep
