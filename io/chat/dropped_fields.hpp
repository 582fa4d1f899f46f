#pragma once

#include <string_view>

#include "io/chat/chat_template.hpp"

namespace lockstep {

/// The part of a chat that one rendering must show.
struct ShownTurns {
  std::size_t first;  ///< Those before it have been checked, but for system turns.
  std::size_t end;
  bool is_prompt = false;  ///< Or else the last is an answer, and `text` starts with its prompt.
  bool has_restored_reasoning = false;  ///< That answer's is in `text` whatever the template does.
};

/// Refuses by name a field of the chat that the template has left out of `text`. What an assistant
/// said in an earlier turn may go, as it does at inference.
void refuse_dropped_fields(const ChatTemplate& chosen, const Chat& chat, ShownTurns shown,
                           std::string_view text);

/// The same for the templates `none` and `alpaca`, which write nothing but each turn's content.
void refuse_all_but_content(const Chat& chat);

/// The longest text among a document's fields, or the document if it is a text; else null.
const OrderedJson* text_of_document(const OrderedJson& document);

}  // namespace lockstep
