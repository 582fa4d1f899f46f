#pragma once

#include "app/options/options.hpp"
#include "app/recipe/recipe_writer.hpp"
#include "model/schedule.hpp"

namespace lockstep {

/// The options of a recipe that decide its learning rates.
Schedule read_schedule(const Options& options);
void write_schedule(const Schedule& schedule, RecipeWriter& writer);

}  // namespace lockstep
