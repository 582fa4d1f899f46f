#pragma once

#include <string>
#include <vector>

#include "io/chat/example.hpp"

namespace lockstep {

class Tokenizer;

/// A chat as text, and the bytes of it that the assistant writes, in order.
struct ChatText {
  struct Span {
    std::size_t begin;
    std::size_t end;
  };

  std::string text;
  std::vector<Span> answers;
  std::vector<Span> prompt_texts = {};  ///< See `Example`. None overlaps an answer.
};

/// The tokens of the whole text, with those of the answers as targets. A token that would span a
/// prompt and its answer is not formed: at inference the model sees the prompt's own tokens.
Example with_targets(const Tokenizer& tokenizer, const ChatText& chat);

}  // namespace lockstep
