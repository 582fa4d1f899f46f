#pragma once

#include <string>
#include <utility>
#include <vector>

#include "app/options/run_options.hpp"
#include "parallel/planning/planner.hpp"

namespace lockstep {

/// Where and when to compute, as far as the options say. It never changes a result.
struct Layout {
  static constexpr Index most_ranks = Index{1} << 20;

  int ranks = 1;
  int threads = 1;
  bool has_gpu = false;
  bool allows_mixed_processors = false;  ///< The one exception: it gives up the promise.
  LayoutRequest request;
  Budgets budgets;   ///< Those that were given.
  KnownRates rates;  ///< Likewise.
  std::string offload_folder;
  std::optional<Stress> stress;
  bool saves_regularly = false;
  std::optional<RunOptions> run_in_memory;  ///< If `--out` is on a file system such as tmpfs.

  void declare(OptionList& list);
  /// `processors` is this rank's share, the default number of threads.
  static Layout read(const Options& options, Command command, int ranks, int processors);

  Slicing slicing() const { return {request.expert_ranks}; }

  /// What all ranks must have in common.
  std::string shared_part() const;
};

/// Names of options and their values as they are typed; an option that is left open has no value.
using Settings = std::vector<std::pair<std::string, std::string>>;
Settings settings_of(LayoutRequest request);
Settings settings_of(const Placement& placement);
std::string as_typed(const Settings& settings);

}  // namespace lockstep
