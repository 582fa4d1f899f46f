#include "io/records/turn_fields.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "io/records/tool_fields.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

const Fields::Names weight_names{"weight", "loss",     "loss_mask", "loss_weight",    "loss_scale",
                                 "train",  "training", "trainable", "step_loss_mask", "masked"};
const Fields::Names reasoning_names{"reasoning_content", "reasoning", "thinking", "thought"};

/// ShareGPT and ms-swift give calls a turn of their own.
constexpr std::string_view calling_role = "function_call";

std::string role_of(const Fields& turn) {
  std::string field = turn.first_filled({"role", "from"});
  if (field.empty()) field = turn.has("from") ? "from" : "role";
  std::string role = in_lower_case(trimmed(turn.text(field)));
  std::ranges::replace(role, '-', '_');
  if (is_among(role, {"user", "human"})) return "user";
  if (is_among(role, {"assistant", "gpt", "chatgpt", "bot", "model"})) return "assistant";
  if (is_among(role, {"system", "developer"})) return role;
  if (is_among(role, {calling_role, "tool_call"})) return std::string(calling_role);
  if (is_among(role, {"tool", "observation", "observations", "tool_response", "function",
                      "function_response", "ipython", "environment"})) {
    return "tool";
  }
  turn.refuse_value(field, "system, user, human, assistant, gpt, function_call or tool");
}

/// Whether a turn is learned, as far as its fields and those of its parts have said.
struct TurnWeight {
  std::optional<bool> is_learned = {};
  std::string field = {};

  void set(bool value, std::string_view name) {
    if (is_learned.value_or(value) != value) {
      refuse_field(name, "a turn is learned as a whole or not at all, but its weights differ");
    }
    is_learned = value;
    field = name;
  }

  void read(const Fields& fields, Fields::Names names) {
    for (const std::string_view name : names) {
      if (fields.is_filled(name)) set(fields.flag(name) != (name == "masked"), name);
    }
  }
};

bool is_content_part(const OrderedJson& part) {
  if (!part.is_object()) return false;
  const Fields fields(part);
  if (!fields.is_filled("type") || !fields.at("type").is_string()) {
    return fields.has("text") && part.size() == 1;
  }
  const std::string& type = fields.text("type");
  return std::ranges::any_of(Fields::Names{"text", "image", "audio", "video"},
                             [&](auto kind) { return type.find(kind) != std::string::npos; });
}

/// Reads one entry of a list of turns.
class TurnReader {
 public:
  TurnReader(const OrderedJson& entry, bool follows_first_release, TurnWeight weight)
      : fields_(entry),
        follows_first_release_(follows_first_release),
        turn_{role_of(fields_), ""},
        weight_(std::move(weight)) {}

  void add_to(std::vector<Message>& turns) {
    const bool only_calls = turn_.role == calling_role;
    if (only_calls) turn_.role = "assistant";
    if (!follows_first_release_) refuse_unread_fields();
    add_listed_calls(fields_, turn_, follows_first_release_);
    read_reasoning();
    if (!follows_first_release_) keep_other_fields();
    read_content(only_calls);
    settle_weight();
    if (turn_.role != "assistant" && (!turn_.calls.empty() || !turn_.reasoning.empty())) {
      throw InputError(fmt::format("only an assistant has {}, but this is a {} turn",
                                   turn_.calls.empty() ? "reasoning" : "tool_calls", turn_.role));
    }
    const bool has_only_results = !results_.empty() && turn_.content.empty() && turn_.calls.empty();
    std::ranges::move(results_, std::back_inserter(turns));
    if (only_calls && !turns.empty() && turns.back().role == "assistant") {
      join_to(turns.back());
    } else if (!has_only_results) {
      turns.push_back(std::move(turn_));
    }
  }

 private:
  void refuse_unread_fields() const {
    refuse_media(fields_);
    const std::string spans = fields_.first_filled(
        {"train_detail", "training_detail", "train_details", "reasoning_training_detail", "mask"});
    if (!spans.empty()) {
      refuse_field(spans, R"(a turn is learned as a whole or not at all; give it a "weight")");
    }
    if (fields_.is_filled("reasoning_details") && fields_.first_filled(reasoning_names).empty()) {
      refuse_field("reasoning_details", R"(give the text of the reasoning as "reasoning_content")");
    }
    if (fields_.number("prefix") == 1.0) refuse_field("prefix", "a turn cannot be continued");
  }

  void read_reasoning() {
    for (const std::string_view name : reasoning_names) {
      if (follows_first_release_ && name != "reasoning_content") return;
      if (!fields_.is_filled(name)) continue;
      if (fields_.at(name).is_boolean()) fields_.refuse_value(name, "the text of the reasoning");
      const std::string reasoning = text_of(fields_, name);
      if (!turn_.reasoning.empty() && turn_.reasoning != reasoning) {
        refuse_field(name, "another field gives this turn other reasoning");
      }
      turn_.reasoning = reasoning;
    }
  }

  void keep_other_fields() {
    JsonMembers others;
    for (const auto& [name, value] : fields_.all().get_ref<const OrderedJson::object_t&>()) {
      const bool is_read = is_among(name, {"role", "content", "from", "value", "tool_calls",
                                           "toolCalls", "function_call"}) ||
                           is_among(name, weight_names) || is_among(name, reasoning_names) ||
                           name == "refusal";
      if (!is_read && !value.is_null()) others.emplace_back(name, value);
    }
    if (!others.empty()) turn_.other_fields = object_of(std::move(others));
  }

  void read_content(bool only_calls) {
    std::string name = fields_.first_filled({"content", "value", "refusal"});
    if (name.empty() || follows_first_release_) {
      name = fields_.has("value") && !fields_.has_value("content") ? "value" : "content";
    }
    const bool says_more =
        !turn_.calls.empty() || !turn_.reasoning.empty() || fields_.is_filled("function_calls");
    if (says_more && !fields_.is_filled(name)) return;
    const OrderedJson& content = fields_.at(name);
    if (only_calls) {
      if (!content.is_string()) return add_calls(content, turn_);
      return add_written_calls(fields_.text(name), turn_);
    }
    if (turn_.role == "tool" && !(follows_first_release_ && content.is_array())) {
      turn_.content = result_in(fields_, name);
    } else if (content.is_array()) {
      for (const OrderedJson& part : content) add_part(part);
    } else {
      turn_.content = fields_.spelled(name);
    }
  }

  /// What a tool returned may be any JSON.
  std::string result_in(const Fields& fields, std::string_view name) {
    const OrderedJson& result = fields.at(name);
    const bool has_parts = result.is_array() && std::ranges::any_of(result, is_content_part);
    return result.is_structured() && !has_parts ? spaced_json(result) : text_of(fields, name);
  }

  std::string text_of(const Fields& fields, std::string_view name) {
    if (!fields.at(name).is_array()) return fields.spelled(name);
    std::string text;
    for (const OrderedJson& part : fields.at(name)) text += text_of_part(part);
    return text;
  }

  std::string text_of_part(const OrderedJson& given) {
    if (given.is_string()) {
      has_unweighed_part_ = true;
      return given;
    }
    if (!given.is_object()) throw InputError("expected a part of a text, found " + excerpt(given));
    const Fields part(given);
    if (follows_first_release_ && part.has("text")) return part.text("text");
    refuse_media(part);
    const std::string type = part.spelled_if_any("type");
    if (!is_among(type, {"", "text", "input_text", "output_text", "refusal"})) {
      throw InputError(fmt::format("expected text only, found a part of type {}", excerpt(type)));
    }
    weigh_part(part);
    const std::string name =
        part.first_of({"text", "value", "content", "refusal"}, Fields::Presence::not_null);
    return part.spelled(name.empty() ? "text" : name);
  }

  void weigh_part(const Fields& part) {
    has_unweighed_part_ |= part.first_filled(weight_names).empty();
    parts_weight_.read(part, weight_names);
  }

  void add_part(const OrderedJson& given) {
    if (!given.is_object() || follows_first_release_) {
      turn_.content += text_of_part(given);
      return;
    }
    const Fields part(given);
    const std::string type = part.spelled_if_any("type");
    if (is_among(type, {"thinking", "reasoning"})) {
      weigh_part(part);
      const std::string name = part.first_filled({"thinking", "reasoning", "text", "value"});
      if (!name.empty()) turn_.reasoning += text_of(part, name);
    } else if (is_among(type, {"tool_use", "tool_call"})) {
      weigh_part(part);
      const std::string inner = part.first_filled({"value", "tool_call"});
      add_calls(inner.empty() ? given : part.list_or_object(inner), turn_);
    } else if (is_among(type, {"tool_result", "tool_response"})) {
      add_result(part);
    } else {
      turn_.content += text_of_part(given);
    }
  }

  /// Anthropic's form has the results of tools inside a user's turn.
  void add_result(const Fields& part) {
    if (turn_.role == "assistant") {
      throw InputError("expected a tool_result in a turn of its own, found it in an assistant's");
    }
    const std::string name = part.first_filled({"content", "value"});
    Message result{"tool", name.empty() ? "" : result_in(part, name)};
    const std::string id = part.first_filled({"tool_use_id", "tool_call_id"});
    if (!id.empty()) result.other_fields["tool_call_id"] = part.at(id);
    results_.push_back(std::move(result));
  }

  void settle_weight() {
    weight_.read(fields_, follows_first_release_ ? Fields::Names{"weight"} : weight_names);
    if (!follows_first_release_ && turn_.role == "assistant" && fields_.has("label") &&
        fields_.at("label").is_boolean()) {
      weight_.read(fields_, {"label"});
    }
    if (parts_weight_.is_learned) {
      if (has_unweighed_part_ && !weight_.is_learned)
        weight_.is_learned = turn_.role == "assistant";
      weight_.set(parts_weight_.is_learned.value(), parts_weight_.field);
    }
    if (turn_.role == "assistant") {
      turn_.is_context = weight_.is_learned == false;
    } else if (weight_.is_learned == true && !follows_first_release_) {
      refuse_field(weight_.field, fmt::format("only an assistant's turn can be learned, but this "
                                              "is a {} turn",
                                              turn_.role));
    }
  }

  /// As in ms-swift, the first of several calls gives the weight of all.
  void join_to(Message& earlier) {
    if (weight_.is_learned || earlier.calls.empty()) {
      TurnWeight{!earlier.is_context}.set(!turn_.is_context,
                                          weight_.field.empty() ? "loss" : weight_.field);
    }
    earlier.content += turn_.content;
    earlier.reasoning += turn_.reasoning;
    std::ranges::move(turn_.calls, std::back_inserter(earlier.calls));
  }

  Fields fields_;
  bool follows_first_release_;
  Message turn_;
  TurnWeight weight_;
  TurnWeight parts_weight_;
  bool has_unweighed_part_ = false;
  std::vector<Message> results_;
};

/// A pair in a list, or an object whose names are the roles. False for anything else.
bool add_exchange(const OrderedJson& entry, const TurnWeight& given, std::vector<Message>& turns) {
  const bool is_pair = entry.is_array() && entry.size() == 2;
  const OrderedJson named =
      is_pair ? OrderedJson{{"user", entry[0]}, {"assistant", entry[1]}} : OrderedJson();
  if (!is_pair && (!entry.is_object() || entry.contains("role") || entry.contains("from"))) {
    return false;
  }
  const Fields pair(is_pair ? named : entry);
  const std::string question = pair.first_of({"user", "human", "input"});
  const std::string answer = pair.first_of({"assistant", "gpt", "bot", "output"});
  if (question.empty() || answer.empty()) return false;
  refuse_media(pair);
  TurnWeight weight = given;
  weight.read(pair, weight_names);
  if (pair.is_filled("system")) turns.push_back({"system", pair.text("system")});
  turns.push_back({"user", pair.spelled(question)});
  turns.push_back({"assistant", pair.spelled(answer)});
  turns.back().is_context = weight.is_learned == false;
  return true;
}

}  // namespace

std::vector<Message> read_turns(const Fields& record, std::string_view name,
                                bool follows_first_release, std::string_view mask) {
  const OrderedJson& given = record.at(name);
  OrderedJson parsed;
  if (!given.is_array())
    parsed = given.is_object() ? OrderedJson::array({given}) : record.list(name);
  const OrderedJson& entries = given.is_array() ? given : parsed;
  const std::vector<bool> are_learned = mask.empty() ? std::vector<bool>() : record.flags(mask);
  if (!mask.empty() && are_learned.size() != entries.size()) {
    refuse_field(mask, fmt::format("expected one entry for each of the {} turns, found {}",
                                   entries.size(), are_learned.size()));
  }
  std::vector<Message> turns;
  for (std::size_t at = 0; at < entries.size(); ++at) {
    in_context(fmt::format("field \"{}\", turn {}", name, at + 1), [&] {
      const OrderedJson& entry = entries[at];
      TurnWeight weight;
      if (!mask.empty()) weight.set(are_learned[at], mask);
      if (add_exchange(entry, weight, turns)) return;
      if (!entry.is_object()) {
        throw InputError("expected a role and content, or a question and its answer, found " +
                         excerpt(entry));
      }
      TurnReader(entry, follows_first_release, weight).add_to(turns);
    });
  }
  return turns;
}

bool spells_turns(const OrderedJson& value) {
  if (!value.is_string()) return false;
  const std::string_view text = value.get_ref<const std::string&>();
  if (!text.starts_with("[{\"") && !text.starts_with("[{'")) return false;
  const auto has_name = [&](std::string_view name) {
    return text.find(fmt::format("{0}{1}{0}:", text[2], name)) != std::string_view::npos;
  };
  return text.ends_with("}]") &&
         ((has_name("role") && has_name("content")) || (has_name("from") && has_name("value")));
}

void refuse_unreadable_values(const OrderedJson& value, std::string_view name) {
  if (!value.is_structured()) return;
  if (const auto type = value.find("a value of type"); type != value.end()) {
    refuse_field(name, fmt::format("it holds a value of Arrow's type {}; store the column as JSON",
                                   excerpt(*type)));
  }
  for (const OrderedJson& part : value) refuse_unreadable_values(part, name);
}

void refuse_media(const Fields& fields, std::string_view advice) {
  for (const char* name :
       {"images", "image", "image_url", "image_urls", "image_path", "pixel_values", "audios",
        "audio", "audio_url", "input_audio", "input_features", "videos", "video", "video_url"}) {
    if (!fields.is_filled(name) || fields.at(name) == "[]" || fields.number(name)) continue;
    refuse_field(name, fmt::format("images, audio and video cannot be read{}", advice));
  }
}

}  // namespace lockstep
