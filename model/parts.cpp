#include "model/parts.hpp"

#include <optional>

#include "model/kernels/gpu/workspace.hpp"

namespace lockstep {
namespace {

struct Joined {
  Matrix weights, outputs;
};

/// Branches as one projection, if their weights follow each other and their outputs lie side by
/// side. A group is laid out alike in every layout, so this follows from the shapes.
std::optional<Joined> joined(const Pass& pass, Branches branches) {
  if (pass.back_end != BackEnd::gpu) return std::nullopt;
  Joined all{pass.weights[branches.begin()->linear.weight].row_range(0, 0),
             branches.begin()->output.column_range(0, 0)};
  for (const auto& [linear, output] : branches) {
    const Matrix& weight = pass.weights[linear.weight];
    if (weight.data != all.weights.address(all.weights.rows, 0) ||
        output.data != all.outputs.address(0, all.outputs.columns)) {
      return std::nullopt;
    }
    all.weights.rows += weight.rows;
    all.outputs.columns += output.columns;
  }
  return all;
}

/// cuBLAS cannot write integers, so the term passes through the workspace.
Matrix weight_term(const Pass& pass, const Matrix& x, const Matrix& dy) {
  const Matrix term = Carver(pass.workspace).matrix(DType::fp32, dy.columns, x.columns);
  pass.kernels.matmul(pass.space, transposed(dy), plain(x), {}, term);
  return term;
}

}  // namespace

Index Linear::workspace_bytes(BackEnd back_end, Index outputs, Index inputs) {
  Carver counter;
  if (back_end == BackEnd::gpu) counter.matrix(DType::fp32, outputs, inputs);
  return counter.used();
}

void Linear::add_weight_gradient(const Pass& pass, const Matrix& x, const Matrix& dy) const {
  if (pass.back_end == BackEnd::gpu) {
    pass.kernels.add_term(pass.space, weight_term(pass, x, dy), pass.gradients[weight]);
  } else {
    pass.kernels.add_weight_gradient(pass.space, dy, x, pass.gradients[weight]);
  }
}

void project(const Pass& pass, const Matrix& x, Branches branches) {
  if (const std::optional<Joined> all = joined(pass, branches)) {
    pass.kernels.matmul(pass.space, plain(x), transposed(all->weights), {}, all->outputs);
    return;
  }
  for (const auto& [linear, output] : branches) linear.forward(pass, x, output);
}

void project_backward(const Pass& pass, const Matrix& x, Branches gradients, const Matrix& dx) {
  if (const std::optional<Joined> all = joined(pass, gradients)) {
    const Matrix terms = weight_term(pass, x, all->outputs);
    Index first = 0;
    for (const auto& [linear, dy] : gradients) {
      pass.kernels.add_term(pass.space, terms.row_range(first, dy.columns),
                            pass.gradients[linear.weight]);
      first += dy.columns;
    }
    pass.kernels.matmul(pass.space, plain(all->outputs), plain(all->weights), {}, dx);
    return;
  }
  Matrix so_far;
  for (const auto& [linear, dy] : gradients) {
    linear.add_weight_gradient(pass, x, dy);
    linear.input_gradient(pass, dy, dx, so_far);
    so_far = dx;
  }
}

float* RmsNorm::carve_scratch(Carver& memory, BackEnd back_end, Index rows, Index columns) {
  const Index strip_sums = ceil_div(rows, gpu::norm_strip_rows) * columns;
  return memory.array<float>(back_end == BackEnd::gpu ? std::max(rows, strip_sums) : rows);
}

}  // namespace lockstep
