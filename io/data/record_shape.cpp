#include "io/data/record_shape.hpp"

#include <fmt/core.h>

#include <array>

#include "io/data/fields.hpp"

namespace lockstep {
namespace {

using ShapeKind = RecordShape::Kind;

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

std::optional<RecordShape> shape_to_classify(const Fields& fields, const RecordFormat& format) {
  RecordShape shape{ShapeKind::text, format.text_field, format.pair_field,
                    named_or(format.label_field, fields.first_of({"label", "labels", "Quality",
                                                                  "gold_label", "is_duplicate"}))};
  if (shape.label.empty()) return std::nullopt;
  if (!shape.first.empty()) return shape;
  if (shape.second.empty() && fields.has("input_ids")) {
    return RecordShape{ShapeKind::tokens, "input_ids", "", shape.label};
  }
  for (const auto& [first, second] : usual_pairs) {
    if (!fields.has(first) || !fields.has(named_or(shape.second, second))) continue;
    return RecordShape{ShapeKind::text, first, named_or(shape.second, second), shape.label};
  }
  shape.first = fields.first_of({"text", "sentence"});
  return shape.first.empty() ? std::nullopt : std::optional(shape);
}

std::optional<RecordShape> shape_to_predict(const Fields& fields, const RecordFormat& format,
                                            bool needs_response) {
  if (!format.text_field.empty()) return RecordShape{ShapeKind::text, format.text_field};
  RecordShape exchange{
      ShapeKind::exchange, named_or(format.prompt_field, "prompt"),
      named_or(format.response_field, fields.first_of({"completion", "response"}))};
  if (!format.prompt_field.empty() || !format.response_field.empty()) {
    exchange.second = named_or(exchange.second, "response");
    if (!needs_response && !fields.has(exchange.second)) exchange.second = "";
    return exchange;
  }
  if (fields.has("input_ids")) return RecordShape{ShapeKind::tokens, "input_ids"};
  if (fields.has("prompt") && !exchange.second.empty()) return exchange;

  const RecordShape instruction{ShapeKind::instruction, "instruction",
                                fields.first_of({"output", "response"})};
  const bool is_alpaca =
      fields.has("instruction") && !(needs_response && instruction.second.empty());
  // Stanford's own records also hold the finished prompt and answer as "text".
  const bool prefers_alpaca = format.encoding.chat_template == "alpaca" || !needs_response;
  if (fields.has("text") && !(is_alpaca && prefers_alpaca)) {
    return RecordShape{ShapeKind::text, "text"};
  }
  const std::string turns = fields.first_of({"messages", "conversations", "conversation"});
  if (!turns.empty()) return RecordShape{ShapeKind::chat, turns};
  if (is_alpaca) return instruction;
  if (!needs_response && fields.has("prompt")) return exchange;
  return std::nullopt;
}

}  // namespace

std::optional<RecordShape> RecordShape::find(const Fields& fields, const RecordFormat& format,
                                             Purpose purpose) {
  if (purpose == Purpose::classify) return shape_to_classify(fields, format);
  return shape_to_predict(fields, format, purpose == Purpose::predict);
}

RecordShape RecordShape::of(const Fields& fields, const RecordFormat& format, Purpose purpose) {
  if (auto shape = find(fields, format, purpose)) return *std::move(shape);
  if (purpose == Purpose::classify) {
    fields.refuse(R"("label" with "text", or with "sentence1" and "sentence2" (name others with )"
                  "--label-field, --text-field and --pair-field)");
  }
  fields.refuse(fmt::format(
      R"("text", "prompt" with "response", "instruction" with "output", "messages", )"
      R"("conversations" or "input_ids" (name others with --text-field, or --prompt-field and )"
      "--response-field{})",
      shape_to_classify(fields, {}) ? "; these suit --task classify" : ""));
}

bool RecordShape::fits(const std::vector<std::string>& names, const RecordFormat& format,
                       Purpose purpose) {
  Json record = Json::object();
  for (const std::string& name : names) record[name] = nullptr;
  const Fields fields(record);
  try {
    const std::optional<RecordShape> shape = find(fields, format, purpose);
    const auto is_there = [&](const std::string& name) { return name.empty() || fields.has(name); };
    return shape && is_there(shape->first) && is_there(shape->second) && is_there(shape->label);
  } catch (const InputError&) {
    return true;  // It has a name in two spellings, which its first row will report.
  }
}

std::string RecordShape::describe() const {
  std::string names;
  for (const std::string* name : {&first, &second, &label}) {
    if (!name->empty()) names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", *name);
  }
  return kind == Kind::instruction ? names + " as Alpaca records" : names;
}

}  // namespace lockstep
