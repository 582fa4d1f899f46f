#pragma once

#include <string>
#include <vector>

#include "io/text/json.hpp"

namespace lockstep {

struct ToolCall {
  std::string name;
  OrderedJson arguments;  ///< An object, or the text of arguments that are none.
  std::string id = {};
};

/// One turn of a chat, however its file spelled it.
struct Message {
  std::string role;
  std::string content;
  std::string reasoning = {};
  std::vector<ToolCall> calls = {};
  bool is_context = false;  ///< An assistant's turn that is not to be learned.
  /// Null, or what else a template may read of it, such as `name` and `tool_call_id`.
  OrderedJson other_fields = {};

  bool is_target() const { return role == "assistant" && !is_context; }
};

// NOLINTNEXTLINE(bugprone-exception-escape): the null JSON that it starts with cannot throw
struct Chat {
  std::vector<Message> turns;
  /// Null, or the template's variables by name: `tools`, `documents` and `chat_template_kwargs`.
  OrderedJson variables = {};
  /// It came as a list of turns, which would run together without a template.
  bool needs_template = false;
};

/// Enough to see what a template writes around an answer.
inline Chat shortest_chat() { return {{{"user", "a"}, {"assistant", "b"}}}; }

}  // namespace lockstep
