#pragma once

#include <array>
#include <optional>

#include "io/checkpoint/manifest.hpp"

namespace lockstep {

/// How one tensor differs between two sets of weights.
struct TensorGap {
  std::string name;
  std::string state;
  std::array<std::vector<Index>, 2> shapes;  ///< Empty on a side that lacks the tensor or state.
  // These are set only if the shapes agree.
  Index differing = 0;  ///< Elements with other bits.
  double largest = 0;   ///< Infinite between a NaN and anything else.
  Index element = 0;    ///< Where the largest is, counted row by row.
  std::array<float, 2> values = {};
};

struct TensorGaps {
  Index compared = 0;
  std::vector<TensorGap> differing;  ///< In the first side's order.
  std::array<DType, 2> dtypes = {};
};

/// Each folder is a checkpoint or a run's `model`, and is read through a small buffer. fp32 is
/// rounded as an export would if the other side is narrower. Two checkpoints with equal weights
/// have their other states compared, by name. Throws Damage.
TensorGaps compare_tensors(const std::array<Path, 2>& folders);

}  // namespace lockstep
