#pragma once

#include <span>
#include <string>

#include "io/chat/chat.hpp"
#include "io/chat/targets.hpp"

/// The templates `none` and `alpaca`, which need no special tokens of their own.
namespace lockstep {

struct TokenizerFiles;

inline constexpr std::string_view alpaca_input_heading = "\n\n### Input:\n";
std::string alpaca_preamble(bool has_input);

/// What precedes an answer: the turns since the last one.
ChatText plain_prompt(std::span<const Message> turns, bool is_alpaca, bool is_first);

/// The same template for transformers, with this tokenizer's start and end tokens.
std::string plain_template_in_jinja(const TokenizerFiles& files, bool is_alpaca);

}  // namespace lockstep
