#pragma once

#include <string>
#include <vector>

#include "io/text/json.hpp"
#include "io/tokenizer/piece.hpp"

namespace lockstep::tokenizing {

// What the readers of a `tokenizer.json`'s stages share.

/// The steps of a stage: none for null, and those under `list_key` for a Sequence.
std::vector<Json> steps_of(const Json& stage, const char* list_key);

[[noreturn]] void refuse_step(const char* stage, const Json& step);

/// A short text that a step inserts.
std::string inserted_text(const Json& step, const char* key);

/// Refuses steps that have multiplied a text's size beyond what Unicode's own expansions do.
void limit_growth(std::size_t bytes_before, std::size_t bytes_after);

/// Of a Metaspace step.
Piece::Prefix prefix_of(const Json& step);

}  // namespace lockstep::tokenizing
