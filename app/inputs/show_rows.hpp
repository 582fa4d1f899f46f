#pragma once

#include "app/inputs/recipe_data.hpp"

namespace lockstep {

/// Prints the first rows of training, as JSON or as text with its targets marked. They are in file
/// order, and those of a mixture in the order of its draws.
void show_rows(const Recipe& recipe, const ModelFolder& source, Index count, bool as_text);

}  // namespace lockstep
