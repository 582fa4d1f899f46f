#include "io/chat/chat_template.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/jinja/json_values.hpp"
#include "io/jinja/printing.hpp"
#include "io/tokenizer/tokenizer_files.hpp"

namespace lockstep {
namespace {

constexpr std::string_view stand_in = "\uf8f0\uf8f1\uf8f0";  // Characters for private use.

}  // namespace

ChatTemplate::ChatTemplate(const Path& folder, const EncoderSettings& encoding,
                           const TokenizerFiles& files)
    : named_tokens_(files.named_tokens),
      date_(encoding.date),
      source_(TemplateSource::choose(folder, encoding, files)) {
  if (!source_.text.empty()) {
    try {
      in_context(source_.origin,
                 [&] { template_.emplace(source_.text, encoding.follows_first_release); });
      find_forms();
    } catch (const InputError& error) {
      source_.problem = error.what();
    }
  }
  if (!encoding.template_args.empty()) require_read_arguments(encoding);
}

void ChatTemplate::require_read_arguments(const EncoderSettings& encoding) const {
  const Json arguments = Json::parse(encoding.template_args);
  if (!source_.problem.empty()) throw InputError(source_.problem);
  // The lines that set them read them too.
  std::string text = source_.text;
  const std::string defaults = argument_defaults(encoding.template_args);
  if (const std::size_t at = text.find(defaults); at != std::string::npos)
    text.erase(at, defaults.size());
  const jinja::Template bare(text);
  for (const auto& argument : arguments.items()) {
    if (bare.mentions(argument.key())) continue;
    throw InputError(
        fmt::format("--template-args: the template has no variable \"{:.100}\"", argument.key()));
  }
}

bool ChatTemplate::writes(const Message& answer, std::string_view sought) const {
  Chat chat{{{"user", "a"}, answer}};
  if (!answer.calls.empty()) {
    chat.variables = OrderedJson::parse(R"({"tools": [{"type": "function", "function": {
        "name": "f", "description": "d", "parameters": {"type": "object", "required": ["k"],
        "properties": {"k": {"type": "string", "description": "d"}}}}}]})");
  }
  try {
    return render(chat.turns, variables_of(chat), false).text.find(sought) != std::string::npos;
  } catch (const InputError&) {
    return false;
  }
}

void ChatTemplate::find_forms() {
  const std::string sought = "9081726354";
  for (const char* name : {"thinking", "reasoning", "thought", "reasoning_content"}) {
    if (source_.text.find(name) == std::string::npos) continue;
    const char* earlier = std::exchange(reasoning_name_, name);
    if (!writes({"assistant", "b", sought}, sought)) reasoning_name_ = earlier;
  }
  if (source_.text.find("tool_calls") == std::string::npos) return;
  const Message call{"assistant", "", "", {{"f", {{"k", sought}}, "call12345"}}};
  for (const bool has_null_content : {false, true}) {
    for (const bool as_text : {false, true}) {
      call_form_ = {has_null_content, as_text};
      if (writes(call, sought)) return;
    }
  }
  call_form_.reset();
}

jinja::Value ChatTemplate::value_of(const Message& turn) const {
  const CallForm form = call_form_.value_or(CallForm{});
  const bool is_null = form.has_null_content && !turn.calls.empty() && turn.content.empty();
  jinja::Mapping fields{{"role", turn.role},
                        {"content", is_null ? jinja::Value(nullptr) : turn.content}};
  if (turn.other_fields.is_object()) {
    const jinja::Value others = jinja::value_of(turn.other_fields);
    fields.insert(fields.end(), others.mapping()->begin(), others.mapping()->end());
  }
  if (!turn.reasoning.empty())
    set_entry(fields, reasoning_name_ != nullptr ? reasoning_name_ : "reasoning_content",
              turn.reasoning);
  jinja::List calls;
  for (const ToolCall& call : turn.calls) {
    // As Python writes them, so that both spellings of arguments give the same row.
    const bool is_dumped = form.has_arguments_as_text && !call.arguments.is_string();
    jinja::Value arguments = jinja::value_of(call.arguments);
    if (is_dumped) arguments = jinja::to_json(arguments, {});
    jinja::Mapping entry;
    if (!call.id.empty()) entry.emplace_back("id", call.id);
    entry.emplace_back("type", "function");
    entry.emplace_back("function", jinja::Mapping{{"name", call.name}, {"arguments", arguments}});
    calls.emplace_back(std::move(entry));
  }
  if (!calls.empty()) set_entry(fields, "tool_calls", std::move(calls));
  return fields;
}

jinja::Mapping ChatTemplate::variables_of(const Chat& chat) const {
  if (!source_.problem.empty()) throw InputError(source_.problem);
  jinja::Mapping variables{{"tools", nullptr}, {"documents", nullptr}};
  variables.insert(variables.end(), named_tokens_.begin(), named_tokens_.end());
  for (const auto& variable : chat.variables.items()) {
    const std::string& name = variable.key();
    // What becomes of these two shows in the text.
    const bool is_read = name == "tools" || name == "documents" || mentions(name);
    if (!is_read || name == "messages" || name == "add_generation_prompt")
      refuse(fmt::format("it has no variable \"{:.100}\" for chat_template_kwargs to set", name));
    set_entry(variables, name, jinja::value_of(variable.value()));
  }
  return variables;
}

jinja::Rendering ChatTemplate::render(std::span<const Message> turns, jinja::Mapping variables,
                                      bool add_generation_prompt) const {
  jinja::List messages;
  messages.reserve(turns.size());
  for (const Message& turn : turns) messages.push_back(value_of(turn));
  variables.emplace_back("messages", std::move(messages));
  variables.emplace_back("add_generation_prompt", add_generation_prompt);
  return in_context(source_.origin, [&] { return template_.value().render(variables, date_); });
}

std::optional<ChatTemplate::Surroundings> ChatTemplate::around(std::span<const Message> turns,
                                                               std::size_t turn,
                                                               const jinja::Mapping& variables,
                                                               bool add_generation_prompt) const {
  std::vector<Message> probed(turns.begin(), turns.end());
  probed[turn].content = stand_in;
  probed[turn].reasoning.clear();
  probed[turn].calls.clear();
  const std::string text = render(probed, variables, add_generation_prompt).text;
  const std::size_t at = text.find(stand_in);
  if (at == std::string::npos || at != text.rfind(stand_in)) return std::nullopt;
  return Surroundings{text.substr(0, at), text.substr(at + stand_in.size())};
}

void ChatTemplate::refuse(const std::string& reason) const {
  throw InputError(fmt::format("{}: {}", source_.origin, reason));
}

}  // namespace lockstep
