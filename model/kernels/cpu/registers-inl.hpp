// The innermost loop of every matrix product. Highway includes this file once per instruction set.
#if defined(LOCKSTEP_CPU_REGISTERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_REGISTERS_INL
#undef LOCKSTEP_CPU_REGISTERS_INL
#else
#define LOCKSTEP_CPU_REGISTERS_INL
#endif

#include "model/kernels/cpu/lookahead.hpp"
#include "model/kernels/cpu/vectors-inl.hpp"

#define LOCKSTEP_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Columns that lie side by side in a right factor: one cache line, and the widest vector.
constexpr Index strip_width = 16;
constexpr Index vector_width = hn::MaxLanes(Floats());
/// The sums take 12 of AVX2's 16 registers, and 24 of the 32 that AVX-512 and Neon have.
constexpr int register_rows = 6;
constexpr int tall_rows = 2 * register_rows;
constexpr int register_vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr Index register_columns = register_vectors * vector_width;

/// Its elements are read one at a time, so it may lie in any order.
struct LeftFactor {
  const float* data;
  Index row_stride;
  Index depth_stride;
  Index group_stride;  ///< From one group of `register_rows` rows to the next.

  static LeftFactor in_place(const Operand& a) {
    const Index row_stride = a.transposed ? 1 : a.matrix.stride;
    return {a.matrix.floats(), row_stride, a.transposed ? a.matrix.stride : 1,
            register_rows * row_stride};
  }
  LeftFactor from_row(Index row) const {
    return {data + row / register_rows * group_stride, row_stride, depth_stride, group_stride};
  }
  /// Fetches a cache line for each row of the next group. Rows that are whole pages apart fall in
  /// one set of the cache, where they would push out those in use.
  HWY_INLINE void fetch_next_group(const float* here) const {
    if (row_stride % 1024 == 0) return;
    const Index step = depth_stride == 1 ? row_stride : strip_width;
    for (int i = 0; i < register_rows; ++i) fetch_ahead(here + group_stride + i * step);
  }
};

/// Its columns are padded to whole vectors.
struct RightFactor {
  const float* data;
  Index depth_stride;
  Index strip_stride;

  static RightFactor in_place(const Matrix& b) { return {b.floats(), b.stride, strip_width}; }
  Index offset_of(Index column) const {
    return column / strip_width * strip_stride + column % strip_width;
  }
  RightFactor from_column(Index column) const {
    return {data + offset_of(column), depth_stride, strip_stride};
  }
};

/// The corner of fp32 sums, or of nothing. It fits two registers, whereas a `Matrix` is copied
/// through memory, and that copy would wait for all stores of the tile before.
struct Corner {
  float* data = nullptr;
  Index stride = 0;

  static Corner of(const Matrix& matrix) {
    return {static_cast<float*>(matrix.data), matrix.stride};
  }
  Corner at(Index row, Index column) const {
    return {data == nullptr ? nullptr : data + row * stride + column, stride};
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the attributes of a vector type
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_fixed(const LeftFactor& a, const RightFactor& b, Index depth,
                                 Lookahead& ahead, Corner addend, Corner out) {
  Vector sums[Rows][Vectors];
  LOCKSTEP_UNROLL
  for (int row = 0; row < Rows; ++row) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Vectors; ++i) sums[row][i] = splat(0);
  }
  const float* left = a.data;
  const float* right = b.data;
  for (Index rest = depth; rest > 0; rest -= strip_width) {
    a.fetch_next_group(left);
    ahead.take_turn();
#pragma GCC unroll 4
    for (Index k = std::min(rest, strip_width); k > 0; --k) {
      for (Index column = 0; column < Vectors * vector_width; column += strip_width) {
        __builtin_prefetch(right + b.offset_of(column) + strip_width * strip_width);
      }
      Vector line[Vectors];
      LOCKSTEP_UNROLL
      for (int i = 0; i < Vectors; ++i) {
        line[i] = hn::LoadU(Floats(), right + b.offset_of(i * vector_width));
      }
      LOCKSTEP_UNROLL
      for (int row = 0; row < Rows; ++row) {
        const Vector factor = splat(left[row * a.row_stride]);
        LOCKSTEP_UNROLL
        for (int i = 0; i < Vectors; ++i) sums[row][i] = hn::MulAdd(factor, line[i], sums[row][i]);
      }
      left += a.depth_stride;
      right += b.depth_stride;
    }
  }
  LOCKSTEP_UNROLL
  for (int row = 0; row < Rows; ++row) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < Vectors; ++i) {
      const WholeVector at{i * vector_width};
      if (addend.data != nullptr) {
        sums[row][i] = hn::Add(at.load(addend.data + row * addend.stride), sums[row][i]);
      }
      at.store(sums[row][i], out.data + row * out.stride);
    }
  }
}

/// For one vector of columns, as in sampling. The chains of one group of rows would be too few to
/// hide a multiply-add's latency. `left` lies in place. `next` is as deep, and is fetched
/// meanwhile.
HWY_NOINLINE inline void multiply_tall(const LeftFactor& left, const RightFactor& right,
                                       const Matrix& next, Corner addend, Corner out) {
  const float* a = left.data;
  const float* strip = right.data;
  const Index a_stride = left.row_stride;
  const Index depth = next.columns;
  const Index next_stride = next.stride * size_of(next.dtype);
  Vector sums[tall_rows];
  LOCKSTEP_UNROLL
  for (Vector& sum : sums) sum = splat(0);
  const auto add_product = [&](Index k) HWY_ATTR __attribute__((always_inline)) {
    const Vector line = hn::LoadU(Floats(), strip + k * strip_width);
    LOCKSTEP_UNROLL
    for (int row = 0; row < tall_rows; ++row)
      sums[row] = hn::MulAdd(splat(a[row * a_stride + k]), line, sums[row]);
  };
  Index k = 0;
  for (; k + strip_width <= depth; k += strip_width) {
    const auto* ahead = static_cast<const std::byte*>(next.address(0, k));
    LOCKSTEP_UNROLL
    for (int i = 0; i < strip_width; ++i) {
      if (i < tall_rows) fetch_ahead(ahead + i * next_stride);
      add_product(k + i);
    }
  }
  for (; k < depth; ++k) add_product(k);
  LOCKSTEP_UNROLL
  for (int row = 0; row < tall_rows; ++row) {
    const WholeVector at{0};
    if (addend.data != nullptr)
      sums[row] = hn::Add(at.load(addend.data + row * addend.stride), sums[row]);
    at.store(sums[row], out.data + row * out.stride);
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

/// out = addend + a b, for as much as the registers hold; it writes whole vectors. Each element is
/// one chain of multiply-adds in the order of the depth, so its bits do not depend on the tile that
/// it falls in, nor on which factor is the left one.
template <int Rows = register_rows, int Vectors = register_vectors>
HWY_INLINE void multiply_in_registers(const LeftFactor& a, const RightFactor& b, Index rows,
                                      Index columns, Index depth, Lookahead& ahead, Corner addend,
                                      Corner out) {
  if constexpr (Rows > 1 && Vectors == register_vectors) {
    if (rows < Rows) {
      return multiply_in_registers<Rows - 1>(a, b, rows, columns, depth, ahead, addend, out);
    }
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * vector_width) {
      return multiply_in_registers<Rows, Vectors - 1>(a, b, rows, columns, depth, ahead, addend,
                                                      out);
    }
  }
  multiply_fixed<Rows, Vectors>(a, b, depth, ahead, addend, out);
}

/// The same for all columns of one group of rows.
HWY_INLINE void multiply_line(const LeftFactor& a, const RightFactor& b, Index rows, Index columns,
                              Index depth, Lookahead& ahead, Corner addend, Corner out) {
  for (Index column = 0; column < columns; column += register_columns) {
    multiply_in_registers(a, b.from_column(column), rows, columns - column, depth, ahead,
                          addend.at(0, column), out.at(0, column));
  }
}

/// out = addend + a b for fp32 matrices that are in cache. Rows of all but `a` must have room for
/// whole vectors.
HWY_INLINE void multiply_in_cache(const Operand& a, const Matrix& b, const Matrix& addend,
                                  const Matrix& out) {
  const LeftFactor left = LeftFactor::in_place(a);
  const RightFactor right = RightFactor::in_place(b);
  Lookahead nothing;
  for (Index row = 0; row < out.rows; row += register_rows) {
    multiply_line(left.from_row(row), right, out.rows - row, out.columns, b.rows, nothing,
                  Corner::of(addend).at(row, 0), Corner::of(out).at(row, 0));
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
