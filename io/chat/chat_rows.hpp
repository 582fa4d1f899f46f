#pragma once

#include "io/chat/chat_template.hpp"
#include "io/chat/targets.hpp"

/// What a Jinja template makes of a chat for training, as text.
namespace lockstep {

/// Each answer stands in one row, after the text that the template would prompt it with. A row
/// holds as many answers as the template leaves as they were when the chat goes on.
std::vector<ChatText> rows_of_chat(const ChatTemplate& chosen, const Chat& chat);

/// The one row that release 0.1 made: the whole chat, with every answer as it stands there.
ChatText whole_chat(const ChatTemplate& chosen, const Chat& chat);

/// The chat up to where the next answer starts.
ChatText prompt_of_chat(const ChatTemplate& chosen, const Chat& chat);

/// The chat as transformers writes it, with no answers: every turn is among its `prompt_texts`.
ChatText finished_chat(const ChatTemplate& chosen, const Chat& chat);

std::string text_after_last_answer(const ChatTemplate& chosen);

/// The source, changed if its prompt ends otherwise than the start of a plain answer does: some
/// templates open a block of reasoning there, which a finished chat lacks.
std::string prompting_as_it_answers(const ChatTemplate& chosen);

}  // namespace lockstep
