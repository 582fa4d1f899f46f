#pragma once

#include <cstdint>

#include "model/kernels/updates.hpp"

/// Passes over training state in host memory, in every build. They run on the calling thread, and
/// give the bits of the device's kernels.
namespace lockstep::host {

void round_totals(const Fixed* totals, Index count, float* values);
/// Of one whole block.
double sum_of_squares(const float* values);

/// `out` is one row, in 16 bits.
void round_weights(const float* masters, const Matrix& out);

void adamw(const AdamWUpdate& update);
void muon_direction(const DirectionUpdate& update);

/// The sum of the blocks' XXH64, each seeded with `seed` plus its number. The last may be short.
std::uint64_t digest(const float* values, Index count, std::uint64_t seed);
/// The `digest` of the updated weights, each block of which is hashed while it is in cache.
std::uint64_t adamw_and_digest(const AdamWUpdate& update, std::uint64_t seed);

}  // namespace lockstep::host
