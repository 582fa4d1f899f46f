#pragma once

#include "model/core/batch.hpp"
#include "model/core/fixed_point.hpp"
#include "model/core/matrix.hpp"
#include "model/kernels/activation.hpp"

namespace lockstep {

/// A factor of a matrix product.
struct Operand {
  Matrix matrix;
  bool transposed = false;
  /// Of a left factor whose rows are other sequences' tokens: each row of the product must have the
  /// bits that it would have alone. See `KernelNeeds::keeps_rows_apart`.
  bool has_lone_rows = false;

  LOCKSTEP_INLINE Index rows() const { return transposed ? matrix.columns : matrix.rows; }
  LOCKSTEP_INLINE Index columns() const { return transposed ? matrix.rows : matrix.columns; }
};

inline Operand plain(const Matrix& matrix) { return {matrix, false}; }
inline Operand transposed(const Matrix& matrix) { return {matrix, true}; }

/// left right + second_left second_right, as a layer with an adapter computes. The second pair may
/// be empty, and is transposed if `right` is.
struct Products {
  Matrix left;
  Operand right;
  Matrix second_left = {}, second_right = {};
};

/// One of several products that share nothing but their types, and whether `right` is transposed.
struct LoneProduct {
  Matrix left;
  Operand right;
  Matrix biases;  ///< One row, or empty.
  Matrix out;
};

/// The arguments of `Kernels::add_weight_gradient`.
struct WeightProduct {
  Matrix output_gradient, input;
  Accumulator weight;
};

/// activated = function(gate) * linear, where the function is SiLU or `Activation::gelu_tanh`.
struct GatedRows {
  bool is_gelu = false;
  Matrix halves;  ///< The gate, and to its right the linear half.
  Matrix activated;

  /// The function is x sigmoid(x (linear_factor + cubic_factor x x)).
  LOCKSTEP_INLINE float linear_factor() const { return is_gelu ? gelu_tanh_linear : 1; }
  LOCKSTEP_INLINE float cubic_factor() const {
    return is_gelu ? gelu_tanh_linear * gelu_tanh_cubic : 0;
  }
};

/// The cross-entropy of the logits `features transpose(weights)`, which are never stored. A softmax
/// cannot be normalised before its whole row is known, so the logits' gradient is left as
/// exponentials, with a factor for each row. They are relative to the target's logit, or to the
/// highest one if that is further above it than `most_exponent`.
struct ProjectedTargets {
  /// Sums and factors then stay far within the range of bf16.
  static constexpr float most_exponent = 48;
  static constexpr Index tile_classes = 128;

  Matrix features, weights;
  const Token* targets = nullptr;
  float scale = 0;  ///< Of the gradient.
  float* losses = nullptr;
  /// In bf16, since fp16 lacks the range. It may be empty. The copier writes whole pieces of 16
  /// bytes, so its rows have that many columns, and those past the classes become zeros.
  Matrix gradient;
  Matrix factors;  ///< One dense fp32 column.
  float* scratch = nullptr;

  /// Two figures for each tile of each row, two for each row, and a flag.
  static Index scratch_floats(Index rows, Index classes) {
    return 2 * rows * (ceil_div(classes, tile_classes) + 1) + 1;
  }
};

}  // namespace lockstep
