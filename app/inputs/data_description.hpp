#pragma once

#include "app/recipe/recipe.hpp"
#include "io/data/dataset.hpp"

namespace lockstep {

/// Prints which files were left out, and why.
void describe_files(const Recipe& recipe);

/// Prints each source's rows, share and passes, for a run that ends at `end`.
void describe_mixture(const Dataset& train, const DataPosition& end);
/// The same for a run of this recipe from its first step.
void describe_mixture(const Dataset& train, Recipe recipe);

/// Prints how many examples of `eval` are also trained on. This may read all of both.
void describe_overlap(const Dataset& train, const Dataset& eval, const Recipe& recipe);

}  // namespace lockstep
