#pragma once

#include <cstdint>

#include "model/core/fixed_point.hpp"
#include "model/core/matrix.hpp"
#include "model/kernels/adamw.hpp"

/// Passes over training state in host memory, in every build. They run on the calling thread, and
/// give the bits of the device's kernels.
namespace lockstep::host {

/// A run of one tensor's elements that starts on a block boundary.
struct Slice {
  Index count = 0;
  const float* gradient = nullptr;
  float* master = nullptr;
  float* first_moment = nullptr;
  float* second_moment = nullptr;
  Matrix compute;  ///< One row that receives the rounded weights; empty in fp32.
};

void round_totals(const Fixed* totals, Index count, float* values);
/// Of one whole block.
double sum_of_squares(const float* values);

void adamw(const AdamWStep& step, const Slice& slice);

/// The sum of the blocks' XXH64, each seeded with `seed` plus its number. The last may be short.
std::uint64_t digest(const float* values, Index count, std::uint64_t seed);
/// The `digest` of the updated weights, each block of which is hashed while it is in cache.
std::uint64_t adamw_and_digest(const AdamWStep& step, const Slice& slice, std::uint64_t seed);

}  // namespace lockstep::host
