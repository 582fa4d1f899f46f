#pragma once

// What the kernels are given. They are compiled apart, for sm_90a, and know nothing of Kokkos.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "model/kernels/hopper/panel.hpp"

namespace lockstep::hopper {

/// A block owns queries in the first two, and keys in the last.
enum class Pass { forward, query_gradients, key_gradients };

/// The warp groups of a block that compute. Each has 64 own tokens.
inline constexpr int groups = 2;
inline constexpr int own_tokens = 64 * groups;

struct Tiling {
  int other_tokens;
  int own_buffers;
  int other_buffers;
};

/// From timings on an H200.
constexpr Tiling tiling_of(Pass pass, int head_size) {
  if (head_size == 64) return {128, 2, 4};
  return pass == Pass::forward ? Tiling{128, 1, 3} : Tiling{64, 2, 3};
}

/// Two matrices of the same tokens: keys and values, or queries and the output's gradient.
struct TensorPair {
  CUtensorMap first, second;
};

struct Result {
  std::uint16_t* data;
  std::int64_t stride;
};

struct Call {
  TensorPair own, other;
  CUtensorMap output;  ///< Only the queries' pass reads it.
  Result first_result, second_result;
  float* log_sums;  ///< By head and token.
  std::int64_t log_sum_stride;
  float* output_dots;  ///< By token and head. The queries' pass leaves them for the keys'.
  std::int64_t output_dot_stride;
  const std::int32_t* row_starts;
  int rows;
  int common_length;  ///< Of the rows, or 0 if they differ.
  int tiles;          ///< Of own tokens, for one head.
  int own_heads;
  int heads_per_key;
  int before, after;  ///< How far an own token reaches.
  float scale;
};

cudaError_t launch(Pass pass, int head_size, const Call& call, int blocks, cudaStream_t stream);

}  // namespace lockstep::hopper
