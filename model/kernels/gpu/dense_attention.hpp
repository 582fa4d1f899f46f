#pragma once

// What a vendor's library has to provide: causal attention over rows of one length.

#include <array>
#include <optional>
#include <tuple>

#include "model/core/device.hpp"
#include "model/kernels/gpu/attention_workspace.hpp"

namespace lockstep::gpu {

enum class Role { queries, keys, values, output, log_sums };

/// By row, head, position and element, which is cuDNN's order.
using Axes = std::array<Index, 4>;

/// All that a graph depends on. Each takes about a second to compile.
struct DenseProblem {
  bool backward;
  DenseShape shape;
  bool is_padded;  ///< It has one row, which may end early.
  /// Elements from one token to the next. Values lie as keys do, and gradients as their values.
  Index query_stride, key_stride, output_stride;
  Index workspace_bytes;

  Axes extents(Role role) const {
    const bool is_shared = role == Role::keys || role == Role::values;
    return {shape.rows, is_shared ? shape.key_heads : shape.heads, shape.length,
            role == Role::log_sums ? 1 : shape.head_size};
  }

  Axes strides(Role role) const {
    if (role == Role::log_sums) return {shape.heads * shape.length, shape.length, 1, 1};
    Index stride = key_stride;
    if (role == Role::queries) stride = query_stride;
    if (role == Role::output) stride = output_stride;
    return {shape.length * stride, shape.head_size, stride, 1};
  }

  auto key() const {
    return std::tuple(backward, shape.dtype, shape.rows, shape.length, shape.heads, shape.key_heads,
                      shape.head_size, is_padded, query_stride, key_stride, output_stride,
                      workspace_bytes);
  }
};

struct DenseOperands {
  DenseHeads values;
  DenseHeads gradients;      ///< Empty in a forward pass.
  float* log_sums;           ///< By row, head and position.
  std::int32_t* row_length;  ///< Of a padded row.
  std::byte* workspace;
};

/// The GPU's architecture, or nothing if the library is not to be used.
std::optional<int> library_architecture();

/// A problem that the library refuses or fails to compile is an error. Its causes may lie in this
/// node alone, and another kernel there would change the bits.
void run_in_library(const ExecSpace& space, const DenseProblem& problem,
                    const DenseOperands& operands);

/// The largest equal parts of a shape whose scores fit `most_bytes`, or else its smallest: whole
/// rows if they fit, and otherwise heads of one row.
inline DenseShape part_of(const DenseShape& whole, Index most_bytes) {
  DenseShape part = whole;
  while (part.rows > 1 && (whole.rows % part.rows != 0 || part.score_bytes() > most_bytes)) {
    --part.rows;
  }
  while (part.key_heads > 1 &&
         (whole.key_heads % part.key_heads != 0 || part.score_bytes() > most_bytes)) {
    --part.key_heads;
    part.heads -= whole.heads / whole.key_heads;
  }
  return part;
}

/// Runs a whole shape in calls of the problem's, which is a part of it.
void run_in_parts(const ExecSpace& space, const DenseShape& whole, const DenseProblem& problem,
                  const DenseOperands& operands);

}  // namespace lockstep::gpu
