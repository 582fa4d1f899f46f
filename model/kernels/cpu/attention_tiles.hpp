#pragma once

#include "model/core/numbers.hpp"

namespace lockstep::cpu {

/// Attention's bits depend on both, so that decoding follows the tiles of training.
inline constexpr Index query_tile = 64;
inline constexpr Index key_tile = 132;

}  // namespace lockstep::cpu
