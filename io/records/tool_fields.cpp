#include "io/records/tool_fields.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/text/text.hpp"

namespace lockstep {
namespace {

/// Tables keep objects as JSON in strings, since their rows must all have the same members.
OrderedJson unquoted_object(const OrderedJson& value) {
  return value.is_string() ? parse_ordered_object(value.get_ref<const std::string&>()) : value;
}

OrderedJson as_list(OrderedJson value) {
  return value.is_array() ? std::move(value) : OrderedJson::array({std::move(value)});
}

bool lists_something(const Fields& fields, std::string_view name) {
  return fields.is_filled(name) && fields.at(name) != "null";
}

OrderedJson tool_from(const OrderedJson& given) {
  if (!given.is_object() && !(given.is_string() && given.get<std::string>().starts_with('{'))) {
    throw InputError("expected the schema of a function, found " + excerpt(given));
  }
  OrderedJson tool = unquoted_object(given);
  // Built-in tools have only a type, and the Responses API puts a function's members beside it.
  if (!tool.contains("function") && !tool.contains("type")) {
    tool = {{"type", "function"}, {"function", std::move(tool)}};
  }
  if (tool.contains("function") && tool["function"].contains("parameters")) {
    OrderedJson& parameters = tool["function"]["parameters"];
    parameters = unquoted_object(parameters);
  }
  return tool;
}

OrderedJson arguments_of(const Fields& function) {
  const std::string name = function.first_filled({"arguments", "parameters", "input", "args"});
  if (name.empty()) return OrderedJson::object();
  const OrderedJson& given = function.at(name);
  if (given.is_object()) return given;
  if (!given.is_string()) return spaced_json(given);
  try {
    return unquoted_object(given);
  } catch (const InputError&) {
    return given;  // Such as the code for an interpreter.
  }
}

ToolCall call_from(const OrderedJson& given) {
  const OrderedJson object = unquoted_object(given);
  if (!object.is_object()) throw InputError("expected a call, found " + excerpt(given));
  const Fields call(object);
  const OrderedJson inner =
      call.is_filled("function") ? call.list_or_object("function") : OrderedJson();
  const Fields function(inner.is_object() ? inner : object);
  if (!function.is_filled("name")) function.refuse(R"(a call with "name" and "arguments")");
  return {function.text("name"), arguments_of(function),
          call.spelled_if_any(call.first_filled({"id", "call_id"}))};
}

}  // namespace

OrderedJson tools_of(const Fields& record) {
  OrderedJson tools = OrderedJson::array();
  for (const char* name : {"tools", "functions", "available_tools"}) {
    if (!lists_something(record, name)) continue;
    const OrderedJson listed = as_list(record.list_or_object(name));
    in_context(fmt::format("field \"{}\"", name), [&] {
      for (const OrderedJson& tool : listed) tools.push_back(tool_from(tool));
    });
  }
  return tools;
}

void add_calls(const OrderedJson& calls, Message& turn) {
  for (const OrderedJson& call : as_list(calls)) turn.calls.push_back(call_from(call));
}

void add_listed_calls(const Fields& fields, Message& turn, bool follows_first_release) {
  for (const char* name : {"tool_calls", "toolCalls", "function_call"}) {
    if (!lists_something(fields, name) ||
        (follows_first_release && is_same_name(name, "toolCalls")))
      continue;
    const OrderedJson calls = fields.list_or_object(name);
    in_context(fmt::format("field \"{}\"", name), [&] { add_calls(calls, turn); });
  }
}

void add_written_calls(std::string_view text, Message& turn) {
  constexpr std::string_view opening = "<tool_call>";
  constexpr std::string_view closing = "</tool_call>";
  constexpr std::size_t nowhere = std::string_view::npos;
  const std::size_t thought_end =
      trimmed(text).starts_with("<think>") ? std::min(text.find("</think>"), text.size()) : 0;
  const std::size_t tag = text.find(opening, thought_end);
  const std::size_t bracket = text.find_first_of("[{", thought_end);
  const bool is_tagged = tag != nowhere && (tag < bracket || trimmed(text).ends_with(closing));
  const std::size_t start = is_tagged ? tag : bracket;
  if (start == nowhere) throw InputError("expected calls as JSON, found " + excerpt(text));
  turn.content += trimmed(text.substr(0, start));
  text.remove_prefix(start);
  if (!is_tagged) return add_calls(parse_ordered_json(text), turn);
  while (!text.empty()) {
    const std::size_t end = text.find(closing);
    if (!text.starts_with(opening) || end == nowhere) {
      throw InputError("expected a call in <tool_call> tags, found " + excerpt(text));
    }
    add_calls(parse_ordered_json(text.substr(opening.size(), end - opening.size())), turn);
    text = trimmed(text.substr(end + closing.size()));
  }
}

}  // namespace lockstep
