#include "io/records/record_content.hpp"

#include <fmt/core.h>

#include <cmath>

#include "io/records/token_fields.hpp"
#include "io/records/turn_fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

bool is_blank_label(const OrderedJson& value) {
  return value.is_null() ||
         (value.is_string() && trimmed(value.get_ref<const std::string&>()).empty());
}

std::string label_name(const Fields& fields, const std::string& name) {
  const OrderedJson& value = fields.at(name);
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

std::vector<TextEncoder::Segment> segments_of(const Fields& fields, const std::string& name) {
  std::vector<TextEncoder::Segment> segments;
  for (const OrderedJson& entry : fields.list(name)) {
    in_context(fmt::format("field \"{}\", segment {}", name, segments.size() + 1), [&] {
      if (!entry.is_object())
        throw InputError("expected a label and text, found " + excerpt(entry));
      segments.push_back({Fields(entry).text("text"), Fields(entry).flag("label")});
    });
  }
  if (segments.empty()) fields.refuse_value(name, "at least one segment");
  return segments;
}

bool says_false(const Fields& fields, std::string_view name) {
  return fields.number(name) == 0.0 && is_same_name(fields.spelled(name), "false");
}

bool may_be_verdict(const Fields& fields, std::string_view name) {
  if (const std::optional<double> number = fields.number(name))
    return number == 0.0 || number == -1.0;
  return fields.is_filled(name) && fields.at(name).is_string() &&
         is_among(fields.text(name), {"rejected", "reject", "undesirable", "bad"});
}

std::string field_against_training(const Fields& fields, const RecordShape& shape) {
  for (const char* name : {"train", "training", "trainable", "loss"}) {
    if (says_false(fields, name) && !shape.names(name)) return name;
  }
  return "";
}

/// The field in which a record says that it is not to be learned, or else an empty name.
std::string rejecting_field(const Fields& fields, const RecordShape& shape) {
  if (fields.is_filled("kto_tag") && !shape.names("kto_tag") && !fields.flag("kto_tag")) {
    return "kto_tag";
  }
  if (std::string name = field_against_training(fields, shape); !name.empty()) return name;
  // Beside a text or tokens, a label is a class.
  const bool rejects =
      shape.is_conversation() && !shape.names("label") && says_false(fields, "label");
  return rejects ? "label" : "";
}

std::string field_of_no_weight(const Fields& fields, const RecordShape& shape) {
  for (const char* name : {"weight", "sample_weight", "loss_weight", "loss_scale"}) {
    const std::optional<double> weight = shape.names(name) ? std::nullopt : fields.number(name);
    if (weight == 0.0) return name;
    if (weight.value_or(1) == 1) continue;
    fields.refuse_value(name,
                        "0 or 1, since all records weigh the same (--columns can leave it out)");
  }
  return "";
}

std::string field_that_leaves_out(const Fields& fields, const RecordShape& shape) {
  if (std::string name = field_of_no_weight(fields, shape); !name.empty()) return name;
  std::string rejecting = rejecting_field(fields, shape);
  if (rejecting.empty() && shape.is_conversation() && !shape.names("label") &&
      may_be_verdict(fields, "label")) {
    refuse_field("label",
                 fields.spelled("label") +
                     " may be a class or mark a rejected answer; with --columns, give it the role "
                     "label to leave out records of 0 or false, or no role to learn all");
  }
  // ms-swift names a rule here, such as last_round.
  if (shape.is_conversation() && fields.is_filled("loss_scale") && !fields.number("loss_scale") &&
      fields.at("loss_scale") != "default") {
    refuse_field("loss_scale", R"(give each turn that is not to be learned a "weight" of 0)");
  }
  return rejecting;
}

/// Only a chat's turns and tokens can be masked.
void refuse_masks(const Fields& fields, const RecordContent& content) {
  if (content.shape.kind == RecordShape::Kind::tokens) return;
  for (const char* name :
       {"completion_mask", "assistant_masks", "labels_mask", "label_mask", "loss_mask"}) {
    if (!fields.is_filled(name)) continue;
    if (is_same_name(name, "loss_mask") && content.conversation.chat.needs_template) continue;
    refuse_field(name, R"(a mask needs "input_ids" beside it)");
  }
}

}  // namespace

std::string field_that_excludes(const Fields& fields, const RecordShape& shape) {
  const RecordShape judged{shape.kind, shape.label, shape.second};
  const std::string name = field_of_no_weight(fields, judged);
  return name.empty() ? field_against_training(fields, judged) : name;
}

RecordContent RecordContent::read(const Fields& fields, const RecordFormat& format,
                                  Purpose purpose) {
  RecordContent content{RecordShape::of(fields, format, purpose)};
  const auto& [kind, first, second, label, rejected] = content.shape;
  const bool follows_first_release = format.encoding.follows_first_release;
  const bool reads_all = !follows_first_release && purpose != Purpose::classify;
  if (reads_all && format.text_field.empty()) refuse_media(fields, " (--columns can leave it out)");
  const bool may_be_none = format.allows_no_label && purpose == Purpose::classify;
  if (!label.empty() && !(may_be_none && is_blank_label(fields.at(label))))
    content.label = label_name(fields, label);
  if (content.shape.is_conversation()) {
    content.conversation = RecordChat::read(fields, content.shape, purpose, follows_first_release);
  } else if (kind == RecordShape::Kind::segments) {
    content.segments = segments_of(fields, first);
  } else if (kind == RecordShape::Kind::text) {
    content.text = fields.text(first);
    if (!second.empty() && !fields.at(second).is_null()) content.second = fields.text(second);
  } else if (purpose == Purpose::classify) {
    content.tokens = {tokens_to_classify(fields)};
  } else if (first == "prompt_ids") {
    const std::vector<Token> ids = fields.tokens(first);
    content.tokens = {{ids, std::vector(ids.size(), no_target)}};
  } else {
    content.tokens = tokens_to_predict(fields, follows_first_release);
  }
  if (reads_all && purpose == Purpose::predict) {
    refuse_masks(fields, content);
    content.left_out_by = field_that_leaves_out(fields, content.shape);
  } else if (reads_all) {
    content.left_out_by = rejecting_field(fields, content.shape);
  }
  return content;
}

}  // namespace lockstep
