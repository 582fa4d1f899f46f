// Matrix products together with the work that follows them.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

LOCKSTEP_INLINE float element_of(const Products& of, Index row, Index column) {
  return product_element({of.left}, of.right, row, column) +
         product_element({of.second_left}, {of.second_right, of.right.transposed}, row, column);
}

void matmul_sum(const ExecSpace& space, const Products& products, Matrix addend, Matrix out) {
  for_each_index(
      space, "matmul_sum", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index column = index % out.columns;
        const float base = addend.empty() ? 0 : addend.load(row, column);
        out.store(row, column, base + element_of(products, row, column));
      });
}

void matmul_each(const ExecSpace& space, const std::vector<LoneProduct>& all) {
  for (const LoneProduct& one : all) {
    const Matrix addend{one.biases.data, one.biases.dtype, one.out.rows, one.out.columns, 0};
    matmul_sum(space, {one.left, one.right}, addend, one.out);
  }
}

void add_weight_gradients(const ExecSpace& space, const std::vector<WeightProduct>& all) {
  for (const WeightProduct& one : all)
    portable_kernels().add_weight_gradient(space, one.output_gradient, one.input, one.weight);
}

LOCKSTEP_INLINE Sloped function_of(const GatedRows& rows, float gate) {
  return rows.is_gelu ? evaluate({Activation::gelu_tanh}, gate, 0) : times_sigmoid(gate, gate, 1);
}

void matmul_gated(const ExecSpace& space, const Products& products, const GatedRows& rows) {
  const Index width = rows.halves.columns / 2;
  matmul_sum(space, products, {}, rows.halves);
  if (rows.activated.empty()) return;
  for_each_index(
      space, "matmul_gated", rows.halves.rows * width, KOKKOS_LAMBDA(Index index) {
        const Index row = index / width;
        const Index column = index % width;
        rows.activated.store(row, column,
                             function_of(rows, rows.halves.load(row, column)).value *
                                 rows.halves.load(row, width + column));
      });
}

void matmul_gated_backward(const ExecSpace& space, const Products& products, const GatedRows& rows,
                           Matrix halves_gradient) {
  const Index width = rows.activated.columns;
  for_each_index(
      space, "matmul_gated_backward", rows.halves.rows * width, KOKKOS_LAMBDA(Index index) {
        const Index row = index / width;
        const Index column = index % width;
        const Sloped gate = function_of(rows, rows.halves.load(row, column));
        const float linear = rows.halves.load(row, width + column);
        const float given = element_of(products, row, column);
        rows.activated.store(row, column, gate.value * linear);
        halves_gradient.store(row, column, given * linear * gate.slope);
        halves_gradient.store(row, width + column, given * gate.value);
      });
}

/// The rows' tiles of logits, with a figure for each in the scratch memory.
struct LogitTiles {
  ProjectedTargets of;
  Index count;  ///< In a row.

  LOCKSTEP_INLINE float logit(Index row, Index column) const {
    return product_element({of.features}, {of.weights, true}, row, column);
  }
  LOCKSTEP_INLINE float& shift(Index row) const {
    return of.scratch[of.features.rows * count + row];
  }

  /// Calls `body(row, column)` for all classes of a tile but the target.
  template <class Body>
  LOCKSTEP_INLINE void for_each_other(Index tile, const Body& body) const {
    const Index row = tile / count;
    const Index first = tile % count * ProjectedTargets::tile_classes;
    for (Index i = first; i < first + ProjectedTargets::tile_classes && i < of.weights.rows; ++i) {
      if (i != of.targets[row]) body(row, i);
    }
  }
};

void find_shifts(const ExecSpace& space, const LogitTiles& tiles) {
  const ProjectedTargets& of = tiles.of;
  for_each_index(
      space, "highest_logits", of.features.rows * tiles.count, KOKKOS_LAMBDA(Index tile) {
        float highest = -INFINITY;
        tiles.for_each_other(tile, [&](Index row, Index column) {
          const float logit = tiles.logit(row, column);
          if (logit > highest) highest = logit;
        });
        of.scratch[tile] = highest;
      });
  for_each_index(
      space, "logit_shifts", of.features.rows, KOKKOS_LAMBDA(Index row) {
        float highest = -INFINITY;
        for (Index tile = row * tiles.count; tile < (row + 1) * tiles.count; ++tile) {
          if (of.scratch[tile] > highest) highest = of.scratch[tile];
        }
        const float target = tiles.logit(row, of.targets[row]);
        tiles.shift(row) = highest - target > ProjectedTargets::most_exponent ? highest : target;
      });
}

void matmul_cross_entropy(const ExecSpace& space, const ProjectedTargets& of) {
  const LogitTiles tiles{of, ceil_div(of.weights.rows, ProjectedTargets::tile_classes)};
  find_shifts(space, tiles);
  for_each_index(
      space, "exponentiate_logits", of.features.rows * tiles.count, KOKKOS_LAMBDA(Index tile) {
        float sum = 0;
        tiles.for_each_other(tile, [&](Index row, Index column) {
          const float power = expf(tiles.logit(row, column) - tiles.shift(row));
          if (!of.gradient.empty()) of.gradient.store(row, column, power);
          sum += power;
        });
        of.scratch[tile] = sum;
      });
  for_each_index(
      space, "matmul_cross_entropy", of.features.rows, KOKKOS_LAMBDA(Index row) {
        double others = 0;
        for (Index i = 0; i < tiles.count; ++i) others += of.scratch[row * tiles.count + i];
        const double exponent = tiles.logit(row, of.targets[row]) - tiles.shift(row);
        const double sum = others + exp(exponent);
        of.losses[row] = static_cast<float>(log(sum) - exponent);
        of.factors.store(row, 0, static_cast<float>(of.scale / sum));
        if (of.gradient.empty()) return;
        of.gradient.store(row, of.targets[row], static_cast<float>(-others));
        for (Index i = of.weights.rows; i < of.gradient.columns; ++i) of.gradient.store(row, i, 0);
      });
}

}  // namespace

void install_fused_products(Kernels& kernels) {
  kernels.matmul_sum = matmul_sum;
  kernels.matmul_gated = matmul_gated;
  kernels.matmul_gated_backward = matmul_gated_backward;
  kernels.matmul_cross_entropy = matmul_cross_entropy;
  kernels.matmul_each = matmul_each;
  kernels.add_weight_gradients = add_weight_gradients;
}

}  // namespace lockstep::portable
