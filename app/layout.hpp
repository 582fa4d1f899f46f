#pragma once

#include <string>

#include "app/options.hpp"
#include "parallel/placement.hpp"

namespace lockstep {

/// Where and when to compute. It never changes a result.
struct Layout {
  int ranks = 1;
  int threads = 1;
  Placement placement;

  /// `processors` is this rank's share, the default number of threads.
  static Layout read(const Options& options, int ranks, int processors);

  /// The options that all ranks must have in common.
  std::string shared_options() const;
};

}  // namespace lockstep
