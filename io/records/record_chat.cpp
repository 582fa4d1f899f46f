#include "io/records/record_chat.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/records/tool_fields.hpp"
#include "io/records/turn_fields.hpp"

namespace lockstep {
namespace {

void join_line(std::string& text, const std::string& line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

class ChatReader {
 public:
  ChatReader(const Fields& record, RecordShape shape, bool follows_first_release)
      : record_(record), shape_(std::move(shape)), follows_first_release_(follows_first_release) {}

  RecordChat read(Purpose purpose) {
    if (!follows_first_release_) refuse_unreadable_parts();
    const bool is_chat = shape_.kind == RecordShape::Kind::chat;
    const OrderedJson& first = record_.at(shape_.first);
    const bool has_turns =
        is_chat || first.is_array() || (spells_turns(first) && !follows_first_release_);
    turns() = has_turns ? listed_turns(shape_.first) : std::vector<Message>{question()};
    if (has_turns && !is_chat) add_input_to_last_turn();
    add_history();
    add_system(has_turns);
    if (is_chat && !follows_first_release_) look_beside_chat();
    const bool has_answer = purpose == Purpose::continue_prompt ? record_.is_filled(shape_.second)
                                                                : !shape_.second.empty();
    if (has_answer && !(is_chat && turns().back().role == "assistant")) add_answer(has_turns);
    add_variables();
    return std::move(result_);
  }

 private:
  std::vector<Message>& turns() { return result_.chat.turns; }
  bool reads(std::string_view name) const {
    return shape_.reads_beside(name, record_, follows_first_release_);
  }

  void refuse_unreadable_parts() const {
    for (const std::string_view name :
         Fields::Names{shape_.first, shape_.second, "history", "tools", "functions",
                       "available_tools", "tool_calls", "documents", "chat_template_kwargs"}) {
      if (record_.has(name)) refuse_unreadable_values(record_.at(name), name);
    }
  }

  /// Fields beside a chat answer its last question, or else must repeat what it says.
  void look_beside_chat() {
    if (turns().back().role != "assistant") {
      if (shape_.second.empty()) shape_.second = record_.first_filled({"output", "answer"});
      return;
    }
    const auto in_no_turn = [&](const auto& has_it) {
      return std::ranges::none_of(turns(), has_it);
    };
    const char* advice =
        "no turn of the chat has it; move it into one, or leave it out with --columns";
    if (record_.is_filled("tool_calls") && record_.at("tool_calls").is_structured() &&
        in_no_turn([](const Message& turn) { return !turn.calls.empty(); })) {
      refuse_field("tool_calls", advice);
    }
    const auto reasons = [](const Message& turn) {
      return !turn.reasoning.empty() || turn.content.find("</think>") != std::string::npos;
    };
    if (record_.is_filled("reasoning_content") && in_no_turn(reasons))
      refuse_field("reasoning_content", advice);
  }

  /// Anthropic's form has a list of parts.
  std::string system_in_parts(std::string_view name) const {
    const OrderedJson wrapped{
        {std::string(name), {{"role", "system"}, {"content", record_.at(name)}}}};
    return read_turns(Fields(wrapped), name, false).back().content;
  }

  std::vector<Message> listed_turns(const std::string& name) {
    const std::string mask =
        follows_first_release_
            ? ""
            : record_.first_filled({"loss_mask", "step_loss_mask", "message_loss_mask"});
    std::vector<Message> listed = read_turns(record_, name, follows_first_release_, mask);
    if (listed.empty()) record_.refuse_value(name, "at least one turn");
    result_.chat.needs_template = !follows_first_release_;
    return listed;
  }

  std::string text_beside(std::string_view name) const {
    if (!reads(name)) return "";
    if (name == "system" && record_.at(name).is_array()) return system_in_parts(name);
    if (record_.at(name).is_structured()) {
      record_.refuse_value(name, "a string to put in the prompt (--columns can leave it out)");
    }
    return record_.spelled(name);
  }

  /// Many files hold a finished prompt beside its parts. A short part may occur in it by chance.
  std::string text_missing_from(const std::string& prompt, std::string_view name) const {
    constexpr std::size_t too_long_for_chance = 32;
    std::string text = text_beside(name);
    if (text.empty() || shape_.kind == RecordShape::Kind::instruction) return text;
    const auto is_quoted = [&](const std::string& part) {
      return !part.empty() && prompt.find(part) != std::string::npos;
    };
    const bool is_finished = text == prompt || text.size() >= too_long_for_chance ||
                             is_quoted(text_beside("instruction"));
    return is_finished && is_quoted(text) ? "" : text;
  }

  RecordChat::Instruction with_input(const std::string& prompt) const {
    RecordChat::Instruction parts{text_missing_from(prompt, "instruction"), "", ""};
    join_line(parts.text, prompt);
    for (const char* name : {"input", "context", "query"}) {
      join_line(parts.input, text_missing_from(prompt, name));
    }
    return parts;
  }

  Message question() {
    const bool has_only_input = record_.at(shape_.first).is_null() && reads("input");
    RecordChat::Instruction parts = with_input(has_only_input ? "" : record_.spelled(shape_.first));
    if (parts.text.empty() && has_only_input) std::swap(parts.text, parts.input);
    Message turn{"user", parts.input.empty() ? parts.text : parts.text + "\n" + parts.input};
    if (shape_.kind == RecordShape::Kind::instruction || !parts.input.empty()) {
      result_.instruction = std::move(parts);
    }
    return turn;
  }

  void add_input_to_last_turn() {
    const auto is_users = [](const Message& turn) { return turn.role == "user"; };
    const auto last = std::find_if(turns().rbegin(), turns().rend(), is_users);
    if (last == turns().rend()) {
      if (reads("input")) refuse_field("input", "the prompt has no user's turn to put it in");
      return;
    }
    const RecordChat::Instruction parts = with_input(last->content);
    last->content = parts.text;
    join_line(last->content, parts.input);
  }

  void add_history() {
    if (!reads("history")) return;
    std::vector<Message> history = read_turns(record_, "history", follows_first_release_);
    if (history.empty()) return;
    result_.instruction.reset();
    const auto after_system = turns().begin() + (turns().front().role == "system" ? 1 : 0);
    turns().insert(after_system, history.begin(), history.end());
  }

  void add_system(bool has_turns) {
    for (const char* name : {"system", "system_prompt", "system_message"}) {
      const bool has_turn = turns().front().role == "system";
      const std::string system =
          has_turns ? text_beside(name) : text_missing_from(turns().back().content, name);
      if (system.empty()) continue;
      if (!has_turn) {
        turns().insert(turns().begin(), {"system", system});
        if (result_.instruction) result_.instruction->system = system;
      } else if (!follows_first_release_ &&
                 turns().front().content.find(system) == std::string::npos) {
        refuse_field(name, "the record has another system turn (--columns can leave this one out)");
      }
    }
  }

  Message written_answer() const {
    Message answer{"assistant", ""};
    if (!follows_first_release_) add_listed_calls(record_, answer);
    if (answer.calls.empty() || record_.is_filled(shape_.second)) {
      answer.content = record_.spelled(shape_.second);
    }
    for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
      if (answer.reasoning.empty()) answer.reasoning = text_beside(name);
    }
    return answer;
  }

  /// Preference data repeats the prompt at the start of each answer.
  void drop_repeated_prompt(std::vector<Message>& answer) {
    const auto is_same = [](const Message& one, const Message& other) {
      return one.role == other.role && one.content == other.content;
    };
    const auto prompt =
        turns().begin() + (turns()[0].role == "system" && answer[0].role != "system" ? 1 : 0);
    const auto [own, given] =
        std::mismatch(prompt, turns().end(), answer.begin(), answer.end(), is_same);
    if (own == turns().end() && given != answer.end()) answer.erase(answer.begin(), given);
  }

  void add_answer(bool prompt_has_turns) {
    const OrderedJson& given = record_.at(shape_.second);
    const bool may_spell_turns = prompt_has_turns || !shape_.rejected.empty();
    const bool has_turns = given.is_structured() || (may_spell_turns && spells_turns(given));
    if (has_turns && !given.empty() && given.is_array() && given.front().is_string()) {
      record_.refuse_value(shape_.second, "one answer, or a list of turns");
    }
    std::vector<Message> answer =
        has_turns ? listed_turns(shape_.second) : std::vector{written_answer()};
    if (has_turns) result_.instruction.reset();
    if (!follows_first_release_) {
      if (has_turns) drop_repeated_prompt(answer);
      if (turns().back().role == "assistant" && answer.front().role == "assistant") {
        refuse_field(shape_.first, fmt::format("it ends with an assistant's turn, which \"{}\" "
                                               "cannot continue; make them one answer",
                                               shape_.second));
      }
      // An instruction's history is learned, as in the trainers that have this form.
      if (shape_.kind == RecordShape::Kind::exchange) {
        for (Message& turn : turns()) turn.is_context = turn.role == "assistant";
      }
    }
    std::ranges::move(answer, std::back_inserter(turns()));
  }

  void add_variables() {
    JsonMembers variables;
    const auto add = [&](const char* variable, OrderedJson value) {
      if (!value.empty()) variables.emplace_back(variable, std::move(value));
    };
    // The first release refused tools beside turns, and passed over them beside a string.
    const bool lists_tools = record_.is_filled("tools") && record_.at(shape_.first).is_array();
    if (!follows_first_release_ || lists_tools) add("tools", tools_of(record_));
    if (reads("documents")) add("documents", record_.list("documents"));
    if (reads("enable_thinking")) add("enable_thinking", record_.flag("enable_thinking"));
    const char* name = "chat_template_kwargs";
    if (reads(name)) {
      const OrderedJson given = record_.list_or_object(name);
      if (!given.is_object()) record_.refuse_value(name, "an object");
      for (const auto& item : given.items()) {
        if (is_among(item.key(), {"messages", "add_generation_prompt", "continue_final_message",
                                  "chat_template"})) {
          refuse_field(name, fmt::format("\"{}\" is not a record's to choose", item.key()));
        }
        if (!item.value().is_null()) variables.emplace_back(item.key(), item.value());
      }
    }
    if (!variables.empty()) result_.chat.variables = object_of(std::move(variables));
  }

  const Fields& record_;
  RecordShape shape_;
  bool follows_first_release_;
  RecordChat result_;
};

}  // namespace

RecordChat RecordChat::read(const Fields& record, const RecordShape& shape, Purpose purpose,
                            bool follows_first_release) {
  return ChatReader(record, shape, follows_first_release).read(purpose);
}

}  // namespace lockstep
