#pragma once

#include "app/inputs/frozen_inputs.hpp"
#include "app/inputs/step_sampling.hpp"
#include "app/planning/layout.hpp"
#include "app/recipe/recipe.hpp"
#include "io/data/dataset.hpp"
#include "parallel/engine/generator.hpp"

namespace lockstep {

/// What a recipe asks of a job at its worst: for its longest rows and its fullest step.
struct Demand {
  Workload work;
  /// In a step over all ranks, or in a round of evaluation. It may be from a sample of steps.
  Index micro_batches;
  Index data_bytes;         ///< Host memory of each rank for the rows, their order and two steps.
  PassLoad mean_pass = {};  ///< For estimates of time. It comes from counts, so no row is read.
  Index steps = 0;          ///< Of the run; 0 if they are not known.
  Index epoch_steps = 1;

  const char* batch_option = "--micro-batch";  ///< The one that the recipe has.
  std::vector<std::string> notes = {};         ///< On the sizes of its micro-batches.

  /// Whether it holds only for the rows that the recipe's own order gives to its `steps`.
  bool follows_order = false;

  /// With no `data`, every row is taken to be as long as the recipe allows. It may read the lengths
  /// of rows, and throws if their file is damaged.
  static Demand of(const Recipe& recipe, const Model& model, bool trains, const Layout& layout,
                   const Dataset* data, const Dataset* eval_data, bool may_follow_order = true);
  static Demand without_rows(const Recipe& recipe, const Model& model, const Layout& layout);

  void add_generation(const GenerationSettings& settings);
  void add_post_training(const Recipe& recipe, const std::vector<FrozenInput>& frozen,
                         const std::optional<StepSampling>& sampling);
};

/// Evaluation takes this many micro-batches at a time.
inline Index evaluation_round(int ranks) { return Index{16} * ranks; }

}  // namespace lockstep
