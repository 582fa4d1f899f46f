#pragma once

#include <optional>
#include <span>

#include "model/parts/dropout_site.hpp"

namespace lockstep {

/// LoRA: adds scale * B A dropout(x) to a layer's output.
struct Adapter {
  TensorId a = -1;
  TensorId b = -1;
  Index rank = 0;
  float scale = 1;
  DropoutSite dropout;
};

/// y = x transpose(W) + b, with W stored as [outputs, inputs] like PyTorch's.
struct Linear {
  TensorId weight = -1;
  Index outputs = 0;
  Index inputs = 0;
  bool is_frozen = false;
  bool stores_inputs_first = false;  ///< As GPT-2 does.
  TensorId bias = -1;
  std::optional<Adapter> adapter = {};

  /// An addend has the type of the matrix that is written.
  void forward(const Pass& pass, const Matrix& x, const Matrix& y, const Matrix& addend = {}) const;
  void input_gradient(const Pass& pass, const Matrix& dy, const Matrix& dx,
                      const Matrix& addend = {}) const;
  void add_weight_gradients(const Pass& pass, const Matrix& x, const Matrix& dy) const;

  Index scratch_bytes(Arithmetic arithmetic, Index rows) const;
};

/// As one matrix, if they follow each other. A group is laid out alike in every layout, so that
/// follows from the shapes.
std::optional<Matrix> joined_weights(const Pass& pass, std::span<const Linear> layers);

/// Several layers with one input. All have biases, or none. Where the kernels join products, those
/// whose outputs lie side by side become one.
struct Projections {
  std::vector<Linear> layers;

  Index outputs() const;
  /// The layers' parts of a matrix that holds all their outputs.
  std::vector<Matrix> split(const Matrix& all) const;

  void forward(const Pass& pass, const Matrix& x, const std::vector<Matrix>& ys) const;
  /// Adds the weights' gradients, and writes the input's to `dx`.
  void backward(const Pass& pass, const Matrix& x, const std::vector<Matrix>& dys,
                const Matrix& dx) const;

  Index scratch_bytes(Arithmetic arithmetic, Index rows) const;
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
