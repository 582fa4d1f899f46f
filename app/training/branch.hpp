#pragma once

#include "app/options/parser.hpp"
#include "app/recipe/training_recipe.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {

struct BranchOptions {
  std::string from;

  void declare(OptionList& list);
};

/// The checkpoint of another run that a run began from.
struct Branch {
  Path path;  ///< As `--from` named it, which may be a whole run.
  Path checkpoint;

  /// From `--from`, or from the `jobs` of a run that has begun.
  static std::optional<Branch> find(const Options& options, const std::vector<Json>& jobs);

  /// Throws unless the run has steps to take after the origin, at a rate that can still fall.
  static void require_work_after(const Manifest& origin, const TrainingRecipe& recipe,
                                 Index stop_after);

  /// How the run of this `identity` and `recipe` differs from the origin in the steps that it takes
  /// over. With no difference, its own recipe gives the same bits from the start.
  static std::vector<std::string> differences_from(const Manifest& origin, const Json& identity,
                                                   const TrainingRecipe& recipe);

  /// For a job's line.
  Json record(const Manifest& origin, bool has_same_recipe) const;
};

/// With no `--config`, a branch has the recipe of its origin. `--decay-steps` begin at once.
void inherit_from_origin(const OptionParser& parser, Options& options);

}  // namespace lockstep
