// A matrix product and where its result goes. Highway includes this file once per instruction set.
#if defined(LOCKSTEP_CPU_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_PRODUCT_INL
#undef LOCKSTEP_CPU_PRODUCT_INL
#else
#define LOCKSTEP_CPU_PRODUCT_INL
#endif

#include "model/kernels/cpu/registers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

HWY_INLINE Operand part_of(const Operand& whole, Index row, Index rows, Index column,
                           Index columns) {
  if (whole.transposed) {
    return transposed(whole.matrix.row_range(column, columns).column_range(row, rows));
  }
  return plain(whole.matrix.row_range(row, rows).column_range(column, columns));
}

/// a b + addend goes to `out`, or becomes integers. Either way each part of it leaves while it is
/// in cache, so an fp32 weight gradient never reaches memory.
struct Product {
  Operand a;
  Operand b;
  Operand addend = {};
  Operand out = {};
  Accumulator integers = {};
  Index integer_stride = 0;

  Index rows() const { return a.rows(); }
  Index columns() const { return b.columns(); }
  Index depth() const { return a.columns(); }

  Product flipped() const {
    const auto flip = [](const Operand& of) { return Operand{of.matrix, !of.transposed}; };
    return {flip(b), flip(a), flip(addend), flip(out)};
  }

  /// It is cut off at the edges.
  HWY_INLINE Product part(Index row, Index height, Index column, Index width) const {
    height = std::min(height, rows() - row);
    width = std::min(width, columns() - column);
    Product part{part_of(a, row, height, 0, depth()),
                 part_of(b, 0, depth(), column, width),
                 part_of(addend, row, height, column, width),
                 part_of(out, row, height, column, width),
                 integers,
                 integer_stride};
    if (integers.sums != nullptr) part.integers.sums += row * integer_stride + column;
    return part;
  }

  /// Adds what `deliver` will touch of some rows, which is rarely in any cache.
  HWY_INLINE void expect(Index row, Index height, Lookahead& ahead) const {
    height = std::min(height, rows() - row);
    if (height <= 0) return;
    if (integers.sums != nullptr) {
      constexpr Index size = sizeof(Fixed);
      return ahead.add(integers.sums + row * integer_stride, height, columns() * size,
                       integer_stride * size);
    }
    ahead.add(out.matrix, row, height);
    if (addend.matrix.data != out.matrix.data) ahead.add(addend.matrix, row, height);
  }

  /// Takes the rows of a b from `first_row` on, which it may overwrite. `out` is not transposed.
  HWY_INLINE void deliver(const Matrix& sums, Index first_row, float* staging) const {
    if (integers.sums != nullptr) {
      Accumulator target = integers;
      target.sums += first_row * integer_stride;
      return add_terms(sums, target, integer_stride);
    }
    const Matrix& base = addend.matrix;
    for (Index row = first_row; row < first_row + sums.rows; ++row) {
      float* values = sums.floats(row - first_row);
      if (!base.empty()) {
        const float* first = read_row(base, row, staging);
        for (Index i = 0; i < sums.columns; ++i) values[i] = first[i] + values[i];
      }
      write_row(values, out.matrix, row);
    }
  }
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
