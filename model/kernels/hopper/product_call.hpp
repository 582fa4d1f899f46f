#pragma once

// What the kernels of products are given. Like attention's, they are compiled apart.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "model/kernels/hopper/panel.hpp"

namespace lockstep::hopper {

/// Every panel of a product has so many rows, and a step takes so many terms of each sum.
inline constexpr int panel_rows = 64;
/// A block's tile is two panels of each factor.
inline constexpr int tile_lines = 2 * panel_rows;

struct Factors {
  CUtensorMap left;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): also device code
  CUtensorMap right[2];  ///< A tile has a panel of each. They differ if the product is gated.
  int steps;
};

/// Which tiles the pairs of blocks take. It follows from the shape and the kind of GPU.
struct Schedule {
  bool lie_side_by_side;  ///< A pair's two tiles. Otherwise one lies below the other.
  int rows, columns;      ///< In pairs of tiles.
  int band;               ///< The rows that are taken before the next column.
  int whole;              ///< The pairs after so many are cut along their sums,
  int parts;              ///< each into so many parts.

  __host__ __device__ int tasks() const { return whole + (rows * columns - whole) * parts; }
};

/// See `Accumulator`.
struct TermLimits {
  float limit, units;
  std::int32_t* rejected;
};

/// See `GatedRows`.
struct GateFunction {
  float linear, cubic;
};

/// See `ProjectedTargets`.
struct SoftmaxRows {
  const std::int32_t* targets;
  float2* tile_figures;  ///< By tile and row, without the target: the sum and the highest logit.
  float *target_logits, *shifts;
  std::int32_t* has_new_shifts;
  bool is_second_try;  ///< Then the product does nothing without new shifts.
};

struct ProductCall {
  // NOLINTBEGIN(modernize-avoid-c-arrays): also device code
  Factors factors[2];  ///< Their products are added. The second may have no steps.
  CUtensorMap inputs[2], outputs[3];
  // NOLINTEND(modernize-avoid-c-arrays)
  int input_count, output_count;
  int rows, columns;
  Schedule schedule;
  const std::uint16_t* biases;
  TermLimits term;
  GateFunction gate;
  SoftmaxRows softmax;
};

/// Products that one launch takes. Their tasks are numbered one product after another.
template <int most>
struct ProductList {
  ProductCall calls[most];  // NOLINT(modernize-avoid-c-arrays): also device code
  int tasks;
};
/// So many take more than 4 KiB of parameters, which CUDA allows from version 12.1 on.
inline constexpr int most_in_a_list = 8;

/// A right factor is turned if its rows are the terms of the sums.
enum class Ending {
  bf16,
  bf16_of_turned,
  fp32,
  fp32_of_turned,
  gated,
  gate_gradients,
  integer_sums,
  exponentials
};

cudaError_t launch(Ending ending, const ProductList<1>& list, int pairs, cudaStream_t stream);
/// It has the endings in bf16 and in integer sums.
cudaError_t launch(Ending ending, const ProductList<most_in_a_list>& list, int pairs,
                   cudaStream_t stream);

/// What the kernels before and after a product of exponentials are given.
struct LossCall {
  SoftmaxRows softmax;
  const std::uint16_t *features, *weights;
  std::uint16_t* gradient;
  std::int64_t feature_stride, weight_stride, gradient_stride;
  int rows, depth, tiles;
  float most_exponent, scale;
  float *losses, *factors;
};

cudaError_t find_target_logits(const LossCall& call, cudaStream_t stream);
cudaError_t finish_losses(const LossCall& call, cudaStream_t stream);

}  // namespace lockstep::hopper
