#pragma once

#include <string>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// With PEFT's meanings: a targeted layer adds alpha / rank * B A dropout(x) to its output.
struct LoraSettings {
  Index rank = 0;  ///< With 0 there are no adapters, and every weight is trained.
  double alpha = 8;
  double dropout = 0;
  /// Whole names of modules, or their endings after a dot. None, or `all-linear`, means all.
  std::vector<std::string> targets = {};
};

}  // namespace lockstep
