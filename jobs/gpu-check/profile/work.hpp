#pragma once

// The least work that a call's arguments ask for: every matrix passes through memory once, and
// integer sums twice. A kernel that needs another count gets an overload of `work_of`.

#include <fmt/core.h>

#include <algorithm>

#include "jobs/gpu-check/profile/table.hpp"
#include "model/kernels/kernels.hpp"

namespace lockstep::profile {

inline double elements_of(const Matrix& matrix) {
  return matrix.empty() ? 0 : static_cast<double>(matrix.rows * matrix.columns);
}

template <class Other>
void count_argument(Call& /*call*/, const Other& /*other*/) {}

inline void count_argument(Call& call, const Matrix& matrix) {
  if (matrix.empty()) return;
  if (call.shape.empty()) call.shape = fmt::format("{}x{}", matrix.rows, matrix.columns);
  if (matrix.stride == 0) return;  // One row stands for all.
  call.bytes += elements_of(matrix) * static_cast<double>(size_of(matrix.dtype));
}

inline void count_matrices(Call& call, std::initializer_list<Matrix> matrices) {
  for (const Matrix& matrix : matrices) count_argument(call, matrix);
}

inline void count_argument(Call& call, const Blend& blend) {
  count_matrices(call, {blend.source, blend.addend});
}

inline void count_argument(Call& call, const NormGradients& gradients) {
  count_matrices(call, {gradients.output, gradients.input, gradients.addend, gradients.rounded});
}

inline void count_argument(Call& call, const Products& of) {
  const Index depth = of.left.columns + of.second_left.columns;
  call.shape = fmt::format("{}x{}x{}", of.left.rows, of.right.columns(), depth);
  call.operations = 2 * static_cast<double>(of.left.rows * of.right.columns() * depth);
  count_matrices(call, {of.left, of.right.matrix, of.second_left, of.second_right});
}

inline void count_argument(Call& call, const GatedRows& rows) {
  count_matrices(call, {rows.halves, rows.activated});
}

inline void count_argument(Call& call, const ProjectedTargets& of) {
  count_argument(call, Products{of.features, transposed(of.weights)});
  count_argument(call, of.gradient);
}

inline void count_argument(Call& call, const Gating& of) {
  count_matrices(call, {of.input, of.gate});
}

inline void count_argument(Call& call, const GatingGradients& d) {
  count_matrices(call, {d.output, d.gate, d.input});
}

inline void count_argument(Call& call, const Route& route) { count_argument(call, route.logits); }

inline void count_argument(Call& call, const Convolution& of) { count_argument(call, of.input); }

inline void count_argument(Call& call, const ConvolutionGradients& d) {
  count_matrices(call, {d.output, d.input, d.strips});
}

inline void count_argument(Call& call, const DeltaRule& rule) {
  count_matrices(call, {rule.values, rule.queries, rule.keys, rule.output, rule.chunk_states});
}

inline void count_argument(Call& call, const DeltaGradients& d) {
  count_matrices(call, {d.queries, d.keys, d.values});
}

inline void count_argument(Call& call, const Terms& terms) {
  Index elements = 0;
  for (const Terms::Tensor& tensor : terms.tensors) elements += tensor.elements;
  call.shape = fmt::format("{} of {}", terms.values.size(), elements);
  call.bytes += static_cast<double>(elements) *
                static_cast<double>(terms.values.size() * sizeof(float) + 2 * sizeof(Fixed));
}

inline void count_argument(Call& call, const AdamWUpdate& update) {
  // The weight and both moments are read and written, and so are integer sums.
  const Index of_gradient = update.gradient.sums == nullptr ? sizeof(float) : 2 * sizeof(Fixed);
  const Index of_states = 2 * (Index{sizeof(float)} + 2 * size_of(update.first_moment.type));
  call.bytes += static_cast<double>((of_gradient + of_states) * update.count);
  count_argument(call, update.compute);
}

template <class... Arguments>
void work_of(Call& call, const Arguments&... arguments) {
  (count_argument(call, arguments), ...);
}

inline void work_of(Call& call, const Operand& a, const Operand& b, const Matrix& addend,
                    const Matrix& out) {
  call.shape = fmt::format("{}x{}x{} {}{} to {}", a.rows(), b.columns(), a.columns(),
                           a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', name_of(out.dtype));
  call.operations = 2 * elements_of(out) * static_cast<double>(a.columns());
  work_of(call, a.matrix, b.matrix, addend, out);
}

inline void work_of(Call& call, const Matrix& output_gradient, const Matrix& input,
                    const Accumulator& /*weight*/) {
  call.shape = fmt::format("{}x{}x{}", output_gradient.columns, input.columns, input.rows);
  call.operations += 2 * elements_of(output_gradient) * static_cast<double>(input.columns);
  count_matrices(call, {output_gradient, input});
  call.bytes += 2.0 * sizeof(Fixed) * static_cast<double>(output_gradient.columns * input.columns);
}

inline void work_of(Call& call, const std::vector<LoneProduct>& all) {
  for (const auto& [left, right, biases, out] : all) {
    call.shape = fmt::format("{}x{}", out.columns, left.columns);
    call.operations += 2 * elements_of(out) * static_cast<double>(left.columns);
    count_matrices(call, {left, right.matrix, out});
  }
}

inline void work_of(Call& call, const std::vector<WeightProduct>& all) {
  for (const auto& [output_gradient, input, weight] : all)
    work_of(call, output_gradient, input, weight);
  call.shape = fmt::format("{}x{}", all.front().output_gradient.columns, all.front().input.columns);
}

/// Gathering and scattering touch only as many rows of the table as the other matrix has.
inline void work_of(Call& call, const Matrix& from, const std::int32_t* /*indices*/,
                    const Matrix& to) {
  const Index rows = std::min(from.rows, to.rows);
  work_of(call, from.row_range(0, rows), to.row_range(0, rows));
}

inline void work_of(Call& call, const Matrix& source, const Matrix& /*factors*/,
                    const std::int32_t* /*indices*/, const Matrix& table) {
  const Matrix touched = table.row_range(0, source.rows);
  count_matrices(call, {source, touched, touched});
}

inline void work_of(Call& call, const Matrix& gradient, const Token* /*tokens*/, Token /*frozen*/,
                    const Accumulator& /*table*/) {
  work_of(call, gradient);
  call.bytes += 2.0 * sizeof(Fixed) * elements_of(gradient);
}

inline void work_of(Call& call, const Attention& attention) {
  work_of(call, attention.queries, attention.keys, attention.values, attention.output);
  if (attention.row_starts_on_host == nullptr) return;
  for (Index row = 0; row < attention.rows; ++row) {
    const double length = attention.row_starts_on_host[row + 1] - attention.row_starts_on_host[row];
    const double pairs = length * (attention.mask.is_causal ? (length + 1) / 2 : length);
    call.operations += 4 * pairs * static_cast<double>(attention.queries.columns);
  }
}

/// Five products for the forward pass's two, as FlashAttention counts.
inline void work_of(Call& call, const Attention& attention,
                    const AttentionGradients& /*gradients*/) {
  work_of(call, attention);
  call.bytes *= 2;
  call.operations *= 2.5;
}

}  // namespace lockstep::profile
