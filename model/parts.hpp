#pragma once

#include <initializer_list>

#include "model/unit.hpp"

namespace lockstep {

/// y = x transpose(W), with W stored as [outputs, inputs] like PyTorch's.
struct Linear {
  TensorId weight = -1;

  void forward(const Pass& pass, const Matrix& x, const Matrix& y,
               const Matrix& addend = {}) const {
    pass.kernels.matmul(pass.space, plain(x), transposed(pass.weights[weight]), addend, y);
  }

  /// Writes `addend` plus the input's gradient to `dx`.
  void input_gradient(const Pass& pass, const Matrix& dy, const Matrix& dx,
                      const Matrix& addend = {}) const {
    pass.kernels.matmul(pass.space, plain(dy), plain(pass.weights[weight]), addend, dx);
  }

  void add_weight_gradient(const Pass& pass, const Matrix& x, const Matrix& dy) const;
  /// What that needs of `Pass::workspace`; for branches, count all their outputs.
  static Index workspace_bytes(BackEnd back_end, Index outputs, Index inputs);
};

/// One of several projections of the same input, with its output or that output's gradient.
struct Branch {
  Linear linear;
  Matrix output;
};
using Branches = std::initializer_list<Branch>;

/// On a GPU, branches whose outputs lie side by side become one matrix product.
void project(const Pass& pass, const Matrix& x, Branches branches);
/// Adds the weights' gradients, and writes the input's to `dx`, which is fp32.
void project_backward(const Pass& pass, const Matrix& x, Branches gradients, const Matrix& dx);

struct RmsNorm {
  TensorId weight = -1;
  float epsilon = 0;

  void forward(const Pass& pass, const Matrix& x, const Matrix& y) const {
    pass.kernels.rms_norm(pass.space, x, pass.weights[weight], epsilon, y);
  }

  static float* carve_scratch(Carver& memory, BackEnd back_end, Index rows, Index columns);

  /// Adds to `dx`.
  void backward(const Pass& pass, const Matrix& x, const Matrix& dy, float* scratch,
                const Matrix& dx) const {
    pass.kernels.rms_norm_backward(pass.space, x, pass.weights[weight], epsilon, dy, scratch, dx,
                                   pass.gradients[weight]);
  }
};

/// Room for a rounded copy of an fp32 matrix. In fp32 none is needed, and it is empty.
inline Matrix carve_rounded(Carver& memory, DType dtype, Index rows, Index columns) {
  return dtype == DType::fp32 ? Matrix{} : memory.matrix(dtype, rows, columns);
}

/// `matrix` as an input of matrix products, using room from `carve_rounded`.
inline Matrix rounded(const Pass& pass, const Matrix& matrix, const Matrix& room) {
  if (room.empty()) return matrix;
  pass.kernels.convert(pass.space, matrix, room);
  return room;
}

}  // namespace lockstep
