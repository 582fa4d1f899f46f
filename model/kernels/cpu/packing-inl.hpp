// Copies factors into the order in which the registers take them, widening them to fp32 on the way.
// Highway includes this file once per instruction set.
#if defined(LOCKSTEP_CPU_PACKING_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_PACKING_INL
#undef LOCKSTEP_CPU_PACKING_INL
#else
#define LOCKSTEP_CPU_PACKING_INL
#endif

#include "model/kernels/cpu/registers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Packing reads a strip's worth of rows at a time, which may be this long.
constexpr Index longest_packed_row = 1024;
constexpr Index staging_floats = strip_width * longest_packed_row;

/// Up to a strip's worth of rows in fp32: in place, or else in `staging`.
HWY_INLINE Matrix staged_rows(const Matrix& matrix, Index first, float* staging) {
  const Matrix rows = matrix.row_range(first, std::min(strip_width, matrix.rows - first));
  for (Index row = first + rows.rows; row < std::min(first + 2 * strip_width, matrix.rows); ++row) {
    for (Index i = 0; i < matrix.columns; i += strip_width) fetch_ahead(matrix.address(row, i));
  }
  return rows.dtype == DType::fp32 ? rows : widened_copy(rows, staging);
}

/// From one packed strip to the next. The gap keeps them from competing for the same cache sets.
constexpr Index packed_stride(Index width, Index depth) { return width * depth + strip_width; }

/// Cuts a matrix into dense strips of `Width` columns, one after another. Zeros fill the last.
template <Index Width>
HWY_NOINLINE void cut_into_strips(const Matrix matrix, float* staging, float* HWY_RESTRICT out) {
  for (Index first = 0; first < matrix.rows; first += strip_width) {
    const Matrix rows = staged_rows(matrix, first, staging);
    float* to = out + first * Width;
    Index column = 0;
    // What a whole vector writes past a narrow strip is overwritten next, or falls in the gap.
    const hn::CappedTag<float, (Width > 8 ? 16 : 8)> part;
    constexpr Index lanes = hn::MaxLanes(part);
    for (; column + round_up(Width, lanes) <= matrix.columns; column += Width) {
      const float* from = rows.floats() + column;
      for (Index row = 0; row < rows.rows; ++row, from += rows.stride) {
        for (Index i = 0; i < Width; i += lanes) {
          hn::StoreU(hn::LoadU(part, from + i), part, to + row * Width + i);
        }
      }
      to += packed_stride(Width, matrix.rows);
    }
    for (; column < matrix.columns; column += Width, to += packed_stride(Width, matrix.rows)) {
      for (Index row = 0; row < rows.rows; ++row) {
        for (Index i = 0; i < Width; ++i) {
          to[row * Width + i] = column + i < matrix.columns ? rows.floats(row)[column + i] : 0;
        }
      }
    }
  }
}

/// Writes up to a strip's worth of fp32 rows as the columns of a strip. Zeros fill the others.
HWY_INLINE void turn_into_strip(const Matrix& rows, float* HWY_RESTRICT out, Index stride) {
  Index done = 0;
  for (; rows.rows == strip_width && done + vector_width <= rows.columns; done += vector_width) {
    // Interleaving four vectors, twice, transposes sixteen.
    constexpr Index quarter = 4 * vector_width;
    HWY_ALIGN std::array<float, 4 * quarter> mixed;
    HWY_ALIGN std::array<float, 4 * quarter> turned;
    float* to = stride == strip_width ? out + done * stride : turned.data();
    const auto of_row = [&](Index row)
                            HWY_ATTR { return WholeVector{done}.load(rows.floats(row)); };
    for (Index i = 0; i < 4; ++i) {
      hn::StoreInterleaved4(of_row(i), of_row(i + 4), of_row(i + 8), of_row(i + 12), Floats(),
                            &mixed[i * quarter]);
    }
    for (Index i = 0; i < 4; ++i) {
      const auto of_mixed = [&](Index part) HWY_ATTR {
        return WholeVector{i * vector_width}.load(&mixed[part * quarter]);
      };
      hn::StoreInterleaved4(of_mixed(0), of_mixed(1), of_mixed(2), of_mixed(3), Floats(),
                            to + i * quarter);
    }
    for (Index k = 0; stride != strip_width && k < vector_width; ++k) {
      memcpy(out + (done + k) * stride, to + k * strip_width, strip_width * sizeof(float));
    }
  }
  for (Index k = done; k < rows.columns; ++k) {
    float* line = out + k * stride;
    std::fill_n(line, strip_width, 0.0F);
    for (Index row = 0; row < rows.rows; ++row) line[row] = rows.floats(row)[k];
  }
}

/// Writes the transpose of a matrix to `out`, whose rows it pads with zeros to whole strips.
HWY_INLINE void turn_into(const Matrix& matrix, float* staging, const Matrix& out) {
  for (Index first = 0; first < matrix.rows; first += strip_width) {
    turn_into_strip(staged_rows(matrix, first, staging), out.floats() + first, out.stride);
  }
}

HWY_INLINE bool is_used_in_place(const Operand& a) {
  return !a.transposed && a.matrix.dtype == DType::fp32;
}

HWY_INLINE LeftFactor pack_left(const Operand& a, float* staging, float* buffer) {
  if (is_used_in_place(a)) return LeftFactor::in_place(a);
  if (!a.transposed) return LeftFactor::in_place(plain(widened_copy(a.matrix, buffer)));
  cut_into_strips<register_rows>(a.matrix, staging, buffer);
  return {buffer, 1, register_rows, packed_stride(register_rows, a.columns())};
}

HWY_INLINE RightFactor pack_right(const Operand& b, float* staging, float* buffer) {
  if (b.transposed) {
    for (Index first = 0; first < b.columns(); first += strip_width) {
      turn_into_strip(staged_rows(b.matrix, first, staging),
                      buffer + first / strip_width * packed_stride(strip_width, b.rows()),
                      strip_width);
    }
  } else {
    cut_into_strips<strip_width>(b.matrix, staging, buffer);
  }
  return {buffer, strip_width, packed_stride(strip_width, b.rows())};
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
