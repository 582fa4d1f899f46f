#pragma once

#include <vector>

#include "io/weights/model_folder.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

/// As a config names it.
const char* torch_name(DType dtype);
DType type_named_by_torch(const std::string& name);

/// A `config.json` in the form that transformers 4 and 5 both read as Lockstep does.
Json portable_config(Json config);

/// The `eos_token_id` of a `config.json` or `generation_config.json`, which may be one or a list.
std::vector<Token> end_tokens_in(const Json& settings);

/// As in transformers, a folder's `generation_config.json` wins over its `config.json`.
std::vector<Token> declared_end_tokens(const Path& folder);

/// Adds those that they lack to the end tokens of both these files. The first comes first.
void name_end_tokens(SmallFiles& companions, const std::vector<Token>& ends);

}  // namespace lockstep
