#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// So many neighbouring 8-bit codes share a scale.
inline constexpr Index span_size = 256;

enum class StateType {
  fp32,
  bf16,
  codes,  ///< A byte for each element.
  scales  ///< An fp32 number for each span of them.
};

/// An array that training keeps for a tensor, and that a checkpoint stores by name.
struct State {
  std::string name;
  StateType type = StateType::fp32;

  bool operator==(const State& other) const { return name == other.name && type == other.type; }

  /// These two are for so many of the tensor's elements, from a block boundary on.
  Index numbers_of(Index elements) const {
    return type == StateType::scales ? ceil_div(elements, span_size) : elements;
  }
  Index bytes_of(Index elements) const {
    if (type == StateType::codes) return elements;
    return numbers_of(elements) * (type == StateType::bf16 ? 2 : 4);
  }
};

using States = std::vector<State>;
/// The fp32 weights. Every trained tensor has this state.
inline constexpr std::string_view master_state = "master";

}  // namespace lockstep
