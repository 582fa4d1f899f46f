#pragma once

#include <initializer_list>

#include "model/core/tensor_spec.hpp"
#include "model/kernels/moment.hpp"

namespace lockstep {

struct UpdateSlice;

/// How a recipe stores an optimizer's running means.
struct MomentStorage {
  /// As in bitsandbytes, smaller tensors keep fp32 in place of 8 bits.
  static constexpr Index fewest_coded_elements = 4096;

  MomentType type = MomentType::fp32;
  std::uint64_t seed = 0;

  MomentType type_of(const TensorSpec& tensor) const;
  States states_of(std::initializer_list<std::string> moments, const TensorSpec& tensor) const;
  /// One of those moments, in the update with that number. Only the first may be negative.
  Moment moment(int number, const UpdateSlice& slice, Index update) const;
};

}  // namespace lockstep
