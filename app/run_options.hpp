#pragma once

#include "app/options.hpp"
#include "io/file.hpp"

namespace lockstep {

/// When a run evaluates, saves and stops, and where it writes. None of it changes a result.
struct RunOptions {
  Path folder;
  /// For these counts, 0 means that the option is left out.
  Index eval_every = 0;
  Index save_every = 0;
  Index keep = 0;
  Index stop_after = 0;
  std::optional<std::chrono::duration<double>> time_limit;
  bool allows_recipe_change = false;
  std::optional<DType> export_dtype;

  static RunOptions read(const Options& options);
  /// The options that all ranks must have in common, and their values.
  std::vector<std::pair<std::string, std::string>> shared_part() const;
};

std::optional<DType> read_export_dtype(const Options& options);

}  // namespace lockstep
