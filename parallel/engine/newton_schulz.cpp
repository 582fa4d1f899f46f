#include "parallel/engine/newton_schulz.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep {
namespace {

// Each iteration makes a x + b x^3 + c x^5 of every singular value. These are torch.optim.Muon's.
constexpr float linear_coefficient = 3.4445F;
constexpr float cubic_coefficient = -4.7750F;
constexpr float quintic_coefficient = 2.0315F;
constexpr float least_norm = 1e-7F;

struct IterationMemory {
  Matrix x, next, gram, polynomial, row_squares;

  // A GPU that trains in fp16 may have no bf16 products.
  IterationMemory(Carver& memory, DType of_passes, Index rows, Index columns) {
    const DType dtype = of_passes == DType::fp16 ? DType::fp32 : DType::bf16;
    const Index side = std::min(rows, columns);
    x = memory.matrix(dtype, rows, columns);
    next = memory.matrix(DType::fp32, rows, columns);
    gram = memory.matrix(dtype, side, side);
    polynomial = memory.matrix(DType::fp32, side, side);
    row_squares = memory.matrix(DType::fp32, rows, 1);
  }
};

// The gradient of a factor on a row is the row's product with its own gradient, here with itself.
float frobenius_norm(const Compute& compute, const Matrix& matrix, const IterationMemory& memory) {
  const Matrix factors = Matrix::dense(memory.polynomial.data, DType::fp32, 1, 1);
  compute.kernels.fill(compute.space, 1, factors);
  compute.kernels.gate_backward(
      compute.space,
      {{Activation::identity}, {factors.data, DType::fp32, matrix.rows, 1, 0}, matrix}, {},
      {matrix, memory.row_squares, memory.next});
  std::vector<float> squares(matrix.rows);
  download(compute.space, memory.row_squares.floats(), squares);
  return static_cast<float>(std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)));
}

}  // namespace

Index NewtonSchulz::scratch_bytes(Arithmetic arithmetic, const TensorSpec& tensor) {
  Carver counter;
  [[maybe_unused]] const IterationMemory counted(counter, arithmetic.dtype, tensor.rows(),
                                                 tensor.columns());
  return counter.used();
}

double NewtonSchulz::operations(const TensorSpec& tensor) {
  const auto side = static_cast<double>(std::min(tensor.rows(), tensor.columns()));
  return usual_iterations * side * (4 * static_cast<double>(tensor.elements()) + 2 * side * side);
}

void NewtonSchulz::run(const Compute& compute, const Matrix& matrix, Carver scratch,
                       int iterations) {
  const Kernels& kernels = compute.kernels;
  const ExecSpace& space = compute.space;
  const IterationMemory memory(scratch, compute.dtype, matrix.rows, matrix.columns);
  const auto& [x, next, gram, polynomial, row_squares] = memory;
  const float norm = rounded_to(DType::bf16, frobenius_norm(compute, matrix, memory));
  kernels.blend(space, {.source = matrix, .factor = 1 / std::max(norm, least_norm)}, x);

  // The Gram matrix is that of the shorter side.
  const bool is_tall = matrix.rows > matrix.columns;
  for (int left = iterations; left > 0; --left) {
    kernels.matmul(space, {x, is_tall}, {x, !is_tall}, {}, gram);
    kernels.blend(space, {.source = gram, .factor = cubic_coefficient / quintic_coefficient},
                  polynomial);
    kernels.matmul(space, plain(gram), plain(gram), polynomial, polynomial);
    kernels.blend(space, {.source = polynomial, .factor = quintic_coefficient}, gram);
    kernels.blend(space, {.source = x, .factor = linear_coefficient}, next);
    kernels.matmul(space, plain(is_tall ? x : gram), plain(is_tall ? gram : x), next, next);
    kernels.convert(space, next, left > 1 ? x : matrix);
  }
}

}  // namespace lockstep
