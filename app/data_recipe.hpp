#pragma once

#include <vector>

#include "app/options.hpp"
#include "app/recipe_writer.hpp"
#include "io/record_reader.hpp"

namespace lockstep {

/// The part of a recipe that says which rows there are.
struct DataRecipe {
  std::vector<Path> data;
  std::vector<Path> eval_data;
  RecordFormat format;
  Index seq_len = 0;  ///< 0 until it is resolved from the model.

  void read_data(const Options& options, Command command);
  void write_data(RecipeWriter& writer) const;
};

std::span<const OptionSpec> data_options();

}  // namespace lockstep
