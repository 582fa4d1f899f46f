#pragma once

#include "model/unit.hpp"

namespace lockstep {

/// y = x transpose(W), with W stored as [outputs, inputs] like PyTorch's.
struct Linear {
  TensorId weight = -1;

  void forward(const Pass& pass, const Matrix& x, const Matrix& y,
               const Matrix& addend = {}) const {
    pass.kernels.matmul(pass.space, plain(x), transposed(pass.weights[weight]), addend, y);
  }

  /// Adds the weight's gradient, and writes `addend` plus the input's gradient to `dx`.
  void backward(const Pass& pass, const Matrix& x, const Matrix& dy, const Matrix& dx,
                const Matrix& addend = {}) const {
    pass.kernels.add_weight_gradient(pass.space, dy, x, pass.gradients[weight]);
    pass.kernels.matmul(pass.space, plain(dy), plain(pass.weights[weight]), addend, dx);
  }
};

struct RmsNorm {
  TensorId weight = -1;
  float epsilon = 0;

  void forward(const Pass& pass, const Matrix& x, const Matrix& y) const {
    pass.kernels.rms_norm(pass.space, x, pass.weights[weight], epsilon, y);
  }

  /// Adds to `dx`. `scratch` holds a float per row.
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
