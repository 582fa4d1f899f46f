#pragma once

#include "app/inputs/inputs.hpp"
#include "app/inputs/recipe_data.hpp"

namespace lockstep {

/// Prints the first rows of training, as JSON or as text with its targets marked. They are in file
/// order, and those of a mixture in the order of its draws.
void show_rows(const Recipe& recipe, const ModelFolder& source, Index count, bool as_text);

/// The first example that the run trains on, in a line or two, with its targets marked.
void describe_first_example(const Inputs& inputs);

}  // namespace lockstep
