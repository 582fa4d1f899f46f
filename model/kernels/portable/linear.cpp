// Matrix products, and the look-ups that are products with one-hot rows.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out) {
  for_each_index(
      space, "matmul", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index column = index % out.columns;
        const float base = addend.empty() ? 0 : addend.load(row, column);
        out.store(row, column, base + product_element(a, b, row, column));
      });
}

void add_weight_gradient(const ExecSpace& space, Matrix output_gradient, Matrix input,
                         Accumulator weight) {
  const Operand a = transposed(output_gradient);
  const Operand b = plain(input);
  for_each_index(
      space, "add_weight_gradient", a.rows() * b.columns(), KOKKOS_LAMBDA(Index index) {
        const float term = product_element(a, b, index / b.columns(), index % b.columns());
        weight.sums[index] += checked_term(weight, term);
      });
}

void add_each_term(const ExecSpace& space, const Terms& terms) {
  for (const float* term : terms.values) {
    for (const Terms::Tensor& tensor : terms.tensors) {
      const Accumulator weight = tensor.accumulator;
      for_each_index(
          space, "add_terms", tensor.elements,
          KOKKOS_LAMBDA(Index index) { weight.sums[index] += checked_term(weight, term[index]); });
      term += tensor.elements;
    }
  }
}

void add_row_sum(const ExecSpace& space, Matrix rows, float* /*scratch*/, Accumulator bias) {
  for_each_index(
      space, "add_row_sum", rows.columns, KOKKOS_LAMBDA(Index column) {
        float term = 0;
        for (Index row = 0; row < rows.rows; ++row) term += rows.load(row, column);
        bias.sums[column] += checked_term(bias, term);
      });
}

void convert(const ExecSpace& space, Matrix source, Matrix out) {
  for_each_index(
      space, "convert", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index column = index % out.columns;
        out.store(row, column, source.load(row, column));
      });
}

void gather_rows(const ExecSpace& space, Matrix table, const std::int32_t* indices, Matrix out) {
  for_each_index(
      space, "gather_rows", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index column = index % out.columns;
        out.store(row, column, table.load(indices[row], column));
      });
}

void scatter_rows(const ExecSpace& space, Matrix source, const std::int32_t* indices,
                  Matrix table) {
  for_each_index(
      space, "scatter_rows", source.rows * source.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / source.columns;
        const Index column = index % source.columns;
        table.store(indices[row], column, source.load(row, column));
      });
}

void add_rows(const ExecSpace& space, Matrix source, Matrix factors, const std::int32_t* indices,
              Matrix table) {
  for_each_index(
      space, "add_rows", source.rows * source.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / source.columns;
        const Index column = index % source.columns;
        float& sum = table.floats(indices[row])[column];
        sum = fmaf(factors.empty() ? 1 : factors.load(row, 0), source.load(row, column), sum);
      });
}

void add_embedding_gradient(const ExecSpace& space, Matrix gradient, const Token* tokens,
                            Token frozen_token, Accumulator table) {
  for_each_index(
      space, "add_embedding_gradient", gradient.rows * gradient.columns,
      KOKKOS_LAMBDA(Index index) {
        const Index row = index / gradient.columns;
        const Index column = index % gradient.columns;
        if (tokens[row] == frozen_token) return;
        add_atomically(table, tokens[row] * gradient.columns + column, gradient.load(row, column));
      });
}

}  // namespace

void install_linear(Kernels& kernels) {
  kernels.matmul = matmul;
  kernels.add_weight_gradient = add_weight_gradient;
  kernels.add_terms = add_each_term;
  kernels.add_row_sum = add_row_sum;
  kernels.convert = convert;
  kernels.gather_rows = gather_rows;
  kernels.scatter_rows = scatter_rows;
  kernels.add_rows = add_rows;
  kernels.add_embedding_gradient = add_embedding_gradient;
}

}  // namespace lockstep::portable
