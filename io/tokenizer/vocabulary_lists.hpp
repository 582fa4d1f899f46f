#pragma once

#include <optional>
#include <string_view>

#include "io/text/json.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep::tokenizing {

// Files with one entry a line, which may end in LF, CRLF or CR. Errors name the line.

/// `vocab.txt`, as a JSON object of ids.
Json parse_word_list(std::string_view text);
/// `merges.txt`, as a JSON array. `vocabulary` is the JSON object of ids.
Json parse_merges(std::string_view text, const Json& vocabulary);
/// A tiktoken file, with its tokens in the byte-level spelling.
Vocabulary parse_ranks(std::string_view text);

/// The byte-level spelling of a token that is written in base64; none if it is not.
std::optional<std::string> spelling_from_base64(std::string_view text);
void require_every_byte(const Vocabulary& byte_level_vocabulary);

}  // namespace lockstep::tokenizing
