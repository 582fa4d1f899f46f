#pragma once

#include <string_view>

#include "io/chat/chat.hpp"
#include "io/records/fields.hpp"

namespace lockstep {

/// The tools of a record, each as `{"type": "function", "function": ...}`. It may be an empty list.
OrderedJson tools_of(const Fields& record);

/// Adds one call or a list of them, in OpenAI's form or bare.
void add_calls(const OrderedJson& calls, Message& turn);
/// Adds those of `tool_calls` and `function_call`.
void add_listed_calls(const Fields& fields, Message& turn, bool follows_first_release = false);
/// Adds the calls that end a text as JSON, or stand in `<tool_call>` tags. The rest is content.
void add_written_calls(std::string_view text, Message& turn);

}  // namespace lockstep
