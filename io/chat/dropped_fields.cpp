#include "io/chat/dropped_fields.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

constexpr const char* tools_advice =
    "; --template chatml-tools has one, and --template MODEL takes another model's";

/// A text of the chat that the template must write.
struct ChatField {
  const std::string* text;
  const char* name;
  std::size_t turn = 0;                 ///< From 1, or 0 for a variable.
  std::size_t end = std::string::npos;  ///< Of the part that matters.
};

void add_fields_of_turn(const Message& turn, std::size_t number, ShownTurns shown,
                        std::vector<ChatField>& fields) {
  const auto add = [&](const std::string& text, const char* name, std::size_t end) {
    if (!trimmed(text).empty()) fields.push_back({&text, name, number, end});
  };
  for (const ToolCall& call : turn.calls) add(call.name, "\"tool_calls\"", std::string::npos);
  const bool is_answer = !shown.is_prompt && number == shown.end;
  if (turn.role == "assistant" && !is_answer) return;
  const bool needs_reasoning = is_answer && !shown.has_restored_reasoning;
  if (needs_reasoning) add(turn.reasoning, "\"reasoning_content\"", std::string::npos);
  const std::size_t thought_end =
      needs_reasoning ? turn.content.find("</think>") : std::string::npos;
  if (thought_end != std::string::npos) {
    const std::string_view thought = trimmed(std::string_view(turn.content).substr(0, thought_end));
    const bool is_empty = unmarked(std::string(thought)) == "<think>" || thought.size() < 2;
    if (!is_empty) add(turn.content, "the reasoning in <think>", thought_end);
  }
  add(turn.content, turn.calls.empty() ? "the content" : "the content beside \"tool_calls\"",
      std::string::npos);
}

std::vector<ChatField> fields_to_show(const ChatTemplate& chosen, const Chat& chat,
                                      ShownTurns shown) {
  std::vector<ChatField> fields;
  const auto add = [&](const OrderedJson* value, const char* name) {
    if (value != nullptr && value->is_string())
      fields.push_back({&value->get_ref<const std::string&>(), name});
  };
  // Such a template leaves it to the system turn to describe the tools, at inference too.
  const bool lists_no_tools = chosen.writes_calls() && !chosen.mentions("tools");
  if (chat.variables.contains("tools") && !lists_no_tools) {
    for (const OrderedJson& tool : chat.variables["tools"]) {
      const OrderedJson& function = tool.contains("function") ? tool["function"] : tool;
      add(function.contains("name") ? &function["name"] : &function, "\"tools\"");
    }
  }
  if (chat.variables.contains("documents")) {
    for (const OrderedJson& document : chat.variables["documents"])
      add(text_of_document(document), "\"documents\"");
  }
  for (std::size_t at = 0; at < shown.end; ++at) {
    const Message& turn = chat.turns[at];
    if (at < shown.first && turn.role != "system" && turn.role != "developer") continue;
    add_fields_of_turn(turn, at + 1, shown, fields);
  }
  return fields;
}

/// Digits pass through every filter that changes letters or escapes them.
std::string probe_for(std::size_t field) { return fmt::format("9081726{:07}354", field); }

/// A template may trim, split or quote a text, so a copy of the chat gets a probe in each.
std::optional<std::size_t> first_dropped(const ChatTemplate& chosen, Chat chat, ShownTurns shown) {
  const std::vector<ChatField> fields = fields_to_show(chosen, chat, shown);
  for (std::size_t at = 0; at < fields.size(); ++at) {
    auto& text = const_cast<std::string&>(*fields[at].text);  // It is in this copy.
    std::size_t end = std::min(fields[at].end, text.size());
    if (end > 0 && text[end - 1] == plain_mark) --end;
    text.insert(end, probe_for(at));
  }
  const std::span<const Message> turns = std::span(chat.turns).first(shown.end);
  try {
    const jinja::Mapping variables = chosen.variables_of(chat);
    std::string text = chosen.render(turns, variables, shown.is_prompt).text;
    bool has_prompt = shown.is_prompt || turns.size() == 1;
    for (std::size_t at = 0; at < fields.size(); ++at) {
      const auto is_written = [&] { return text.find(probe_for(at)) != std::string::npos; };
      if (!is_written() && !std::exchange(has_prompt, true))
        text += chosen.render(turns.first(turns.size() - 1), variables, true).text;
      if (!is_written()) return at;
    }
  } catch (const InputError&) {
    return std::nullopt;  // It objects to a probe, so it does read the fields.
  }
  return std::nullopt;
}

}  // namespace

void refuse_dropped_fields(const ChatTemplate& chosen, const Chat& chat, ShownTurns shown,
                           std::string_view text) {
  const std::vector<ChatField> fields = fields_to_show(chosen, chat, shown);
  const auto is_plainly_there = [&](const ChatField& field) {
    constexpr std::size_t too_long_for_chance = 12;
    const std::string_view value = trimmed(*field.text);
    return field.turn > 0 && chat.turns[field.turn - 1].calls.empty() &&
           value.size() >= too_long_for_chance && text.find(value) != std::string_view::npos;
  };
  if (std::ranges::all_of(fields, is_plainly_there)) return;
  const std::optional<std::size_t> dropped = first_dropped(chosen, chat, shown);
  if (!dropped) return;
  const ChatField& field = fields[*dropped];
  const std::string_view name = field.name;
  std::string what(name);
  if (field.turn > 0) {
    const std::string turn =
        fmt::format("the {} turn (turn {})", unmarked(chat.turns[field.turn - 1].role), field.turn);
    what = name == "the content" ? turn : fmt::format("{} of {}", name, turn);
  }
  const bool has_advice = name.starts_with("\"tool") || name.starts_with("\"reasoning");
  chosen.refuse(fmt::format("it has no place for {}, which would be lost{}", what,
                            has_advice ? tools_advice : ""));
}

void refuse_all_but_content(const Chat& chat) {
  const auto refuse = [](const std::string& name) {
    throw InputError(fmt::format("without a chat template there is no place for \"{:.100}\"{}",
                                 name, tools_advice));
  };
  for (const auto& variable : chat.variables.items()) refuse(variable.key());
  for (const Message& turn : chat.turns) {
    if (!turn.calls.empty()) refuse("tool_calls");
    if (!turn.reasoning.empty()) refuse("reasoning_content");
  }
}

const OrderedJson* text_of_document(const OrderedJson& document) {
  const OrderedJson* longest = nullptr;
  const auto length = [](const OrderedJson* text) {
    return text == nullptr ? 0 : text->get_ref<const std::string&>().size();
  };
  for (const OrderedJson& field : document) {
    if (field.is_string() && length(&field) > length(longest)) longest = &field;
  }
  return longest;
}

}  // namespace lockstep
