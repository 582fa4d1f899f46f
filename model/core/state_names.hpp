#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A trained tensor has several fp32 arrays of its own size, its states, which a checkpoint stores
/// by name: the master weights, and then those of the update rule.
using StateNames = std::vector<std::string>;
inline constexpr std::string_view master_state = "master";

}  // namespace lockstep
