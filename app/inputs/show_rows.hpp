#pragma once

#include "app/inputs/recipe_data.hpp"

namespace lockstep {

/// Prints the first rows of training in file order: as JSON, or as text with its targets marked.
void show_rows(const Recipe& recipe, const ModelFolder& source, Index count, bool as_text);

}  // namespace lockstep
