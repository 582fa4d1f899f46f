#pragma once

#include "app/export/step_history.hpp"

namespace lockstep {

/// The `README.md` of an export, with the front matter that the Hugging Face hub reads.
struct ModelCard {
  /// The exported step, or those of a mean in ascending order. None if no run is known.
  std::vector<StepHistory> steps;
  std::string mean_digest = {};
  Path converted = {};  ///< With no steps: the model or adapter that was exported again.
  bool is_merged = false;
  std::string base_model = {};  ///< These two as `export` was given them.
  std::string quantize = {};

  /// Adds it to an export, whose config files it describes.
  void write_into(const Path& folder) const;
};

}  // namespace lockstep
