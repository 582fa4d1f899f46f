#pragma once

#include "app/options/options.hpp"

// A run records its recipe in `recipe.yaml`, `identity.json` and each checkpoint. A record may lack
// an option: it was written before the option existed, or left it out. Each function here takes
// the `declared` options of a recipe.

namespace lockstep {

/// The values of the options' fields, as the flat YAML that `--config` reads.
std::string recorded_yaml(const OptionList& declared);
/// The same names and values.
Json recorded_json(const std::string& yaml);

/// The record, with the value that it meant by each option that it lacks. Two runs have the same
/// recipe if these are equal.
Json with_implied_values(const OptionList& declared, const Json& record);

/// A run keeps the value that it began with where today's default is another, unless its user asks
/// for a change. This gives those options that value.
void inherit_values(const OptionList& declared, const Json& record, Options& options);

/// Whether a recorded `build` is one of Lockstep 0.1.
bool is_of_first_release(const Json& build);

}  // namespace lockstep
