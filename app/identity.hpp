#pragma once

#include "app/inputs.hpp"

namespace lockstep {

/// What decides a run's bits: its `recipe`, the model's `config`, and `fingerprints` of its files.
Json identity_of(const Inputs& inputs);

/// In words, such as "--lr was 0.001 and is 0.002". Files count by their contents, so they may
/// move.
std::vector<std::string> differences(const Json& before, const Json& now);

/// Whether the two train on the same rows.
bool has_same_data(const Json& before, const Json& now);

}  // namespace lockstep
