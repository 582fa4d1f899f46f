#pragma once

#include "app/options/options.hpp"
#include "io/text/json.hpp"

/// Some options are newer than runs that may still go on, and their defaults are not what those
/// runs did. A run keeps the value that it began with, unless its user asks for another.
namespace lockstep {

/// Whether a recorded `build` is one of Lockstep 0.1.
bool is_of_first_release(const Json& build);

/// A recorded recipe, with the values that it meant by leaving such options out.
Json with_implied_values(Json recipe);

/// Gives each such option that the user left out the value that the recorded recipe has or implies.
void inherit_values(Options& options, const Json& recorded_recipe);

}  // namespace lockstep
