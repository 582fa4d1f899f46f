// Vector helpers. Highway includes this file once per instruction set, hence the toggling guard.
#if defined(LOCKSTEP_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_VECTORS_INL
#undef LOCKSTEP_CPU_VECTORS_INL
#else
#define LOCKSTEP_CPU_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "model/kernels/cpu/cpu.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(Vector v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

/// A vector's worth of a row.
struct WholeVector {
  Index offset;

  HWY_INLINE Vector load(const float* row, float /*padding*/ = 0) const {
    return hn::LoadU(Floats(), row + offset);
  }
  HWY_INLINE void store(Vector v, float* row) const { hn::StoreU(v, Floats(), row + offset); }
};

/// The end of a row, padded to a vector so that it goes through the same arithmetic.
struct PartVector {
  Index offset;
  Index count;

  HWY_INLINE Vector load(const float* row, float padding = 0) const {
    std::array<float, 16> lanes;
    lanes.fill(padding);
    std::copy_n(row + offset, count, lanes.data());
    return hn::LoadU(Floats(), lanes.data());
  }
  HWY_INLINE void store(Vector v, float* row) const {
    std::array<float, 16> lanes;
    hn::StoreU(v, Floats(), lanes.data());
    std::copy_n(lanes.data(), count, row + offset);
  }
};

template <class Body>
HWY_INLINE void for_each_vector(Index count, const Body& body) {
  const auto lanes = static_cast<Index>(hn::Lanes(Floats()));
  Index offset = 0;
  for (; offset + lanes <= count; offset += lanes) body(WholeVector{offset});
  if (offset < count) body(PartVector{offset, count - offset});
}

HWY_INLINE float dot(const float* a, const float* b, Index count) {
  Vector sum = splat(0);
  for_each_vector(count, [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.load(a), at.load(b), sum); });
  return sum_of(sum);
}

HWY_INLINE float highest_of(const float* row, Index count) {
  Vector highest = splat(-INFINITY);
  for_each_vector(count,
                  [&](auto at) HWY_ATTR { highest = hn::Max(highest, at.load(row, -INFINITY)); });
  return hn::GetLane(hn::MaxOfLanes(Floats(), highest));
}

HWY_INLINE void scale_row(const float* row, float factor, Index count, float* out) {
  for_each_vector(count,
                  [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(row), splat(factor)), out); });
}

/// e^x for x up to about zero, within 2 units in the last place; NaN stays NaN. Results under e^-50
/// are zero, which keeps slow subnormals out of the matrix products that follow.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), splat(0x1.8p23F));
  const Vector power = hn::Sub(shifted, splat(0x1.8p23F));
  Vector rest = hn::NegMulAdd(power, splat(0.693359375F), x);
  rest = hn::MulAdd(power, splat(2.12194440e-4F), rest);
  Vector series = splat(1.0F / 5040);
  for (const float coefficient : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, rest, splat(coefficient));
  }
  const auto exponent = hn::Add(hn::BitCast(integers, shifted), hn::Set(integers, 127));
  const Vector result = hn::Mul(series, hn::BitCast(Floats(), hn::ShiftLeft<23>(exponent)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-50)), result);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(splat(1), small));
}

/// As `softly_capped`. Near zero a series keeps the digits that the quotient would lose.
HWY_INLINE Vector soft_cap(Vector x, float limit, Vector& slope) {
  const Vector size = hn::Abs(hn::Mul(x, splat(1 / limit)));
  const Vector small = exp_of_negative(hn::Mul(size, splat(-2)));
  const Vector square = hn::Mul(size, size);
  Vector series = splat(62.0F / 2835);
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = hn::MulAdd(series, square, splat(coefficient));
  }
  const Vector y = hn::IfThenElse(hn::Lt(size, splat(0.3F)), hn::Mul(series, size),
                                  hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small)));
  const auto is_finite = hn::Lt(size, splat(INFINITY));
  slope = hn::IfThenElse(is_finite, hn::NegMulAdd(y, y, splat(1)), splat(1));
  return hn::IfThenElse(is_finite, hn::CopySignToAbs(hn::Mul(y, splat(limit)), x), x);
}

/// row = e^(row - shift); returns the sum.
HWY_INLINE float exponentiate(float* row, float shift, Index count) {
  Vector sum = splat(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Vector power = exp_of_negative(hn::Sub(at.load(row, -INFINITY), splat(shift)));
    at.store(power, row);
    sum = hn::Add(sum, power);
  });
  return sum_of(sum);
}

// The loops below are exact per element, so the compiler may vectorise them as it likes.

/// Copies a row of any precision to `out`.
HWY_INLINE void widen_row(const Matrix& matrix, Index row, float* HWY_RESTRICT out) {
  const Index count = matrix.columns;
  const auto* HWY_RESTRICT bits = static_cast<const std::uint16_t*>(matrix.address(row, 0));
  if (matrix.dtype == DType::fp32) {
    std::copy_n(matrix.floats(row), count, out);
  } else if (matrix.dtype == DType::bf16) {
    for (Index i = 0; i < count; ++i) out[i] = from_bf16(bits[i]);
  } else {
    for (Index i = 0; i < count; ++i) out[i] = from_fp16(bits[i]);
  }
}

/// The row in fp32: in place if it is fp32 already, else in `buffer`.
HWY_INLINE float* read_row(const Matrix& matrix, Index row, float* buffer) {
  if (matrix.dtype == DType::fp32) return matrix.floats(row);
  widen_row(matrix, row, buffer);
  return buffer;
}

/// Where to compute a row before `write_row`.
HWY_INLINE float* row_to_write(const Matrix& matrix, Index row, float* buffer) {
  return matrix.dtype == DType::fp32 ? matrix.floats(row) : buffer;
}

HWY_INLINE void write_row(const float* values, const Matrix& matrix, Index row) {
  const Index count = matrix.columns;
  auto* bits = static_cast<std::uint16_t*>(matrix.address(row, 0));
  if (matrix.dtype == DType::fp32) {
    if (values != matrix.floats(row)) std::copy_n(values, count, matrix.floats(row));
  } else if (matrix.dtype == DType::bf16) {
    for (Index i = 0; i < count; ++i) bits[i] = to_bf16(values[i]);
  } else {
    for (Index i = 0; i < count; ++i) bits[i] = to_fp16(values[i]);
  }
}

/// A dense fp32 copy in `buffer`.
HWY_INLINE Matrix widened_copy(const Matrix& tile, float* buffer) {
  const Matrix copy = Matrix::dense(buffer, DType::fp32, tile.rows, tile.columns);
  for (Index row = 0; row < tile.rows; ++row) widen_row(tile, row, copy.floats(row));
  return copy;
}

/// Whether every element's magnitude is under the limit, which that of NaN is not.
HWY_INLINE bool all_within(const Matrix& terms, float limit) {
  auto inside = hn::Eq(splat(0), splat(0));
  for (Index row = 0; row < terms.rows; ++row) {
    for_each_vector(terms.columns, [&](auto at) HWY_ATTR {
      inside = hn::And(inside, hn::Lt(hn::Abs(at.load(terms.floats(row))), splat(limit)));
    });
  }
  return hn::AllTrue(Floats(), inside);
}

inline HWY_NOINLINE void reject(const Matrix& terms, const Accumulator& target) {
  std::int32_t largest = 0;
  for (Index row = 0; row < terms.rows; ++row) {
    const float* values = terms.floats(row);
    for (Index i = 0; i < terms.columns; ++i)
      largest = std::max(largest, magnitude_bits(values[i]));
  }
  std::int32_t seen = __atomic_load_n(target.rejected, __ATOMIC_RELAXED);
  while (seen < largest && !__atomic_compare_exchange_n(target.rejected, &seen, largest, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

/// Converts fp32 terms and adds them to the accumulator, whose rows lie `stride` apart.
HWY_INLINE void add_terms(const Matrix& terms, const Accumulator& target, Index stride) {
  const float units = target.units;
  const bool are_small = all_within(terms, std::min(target.limit, 0x1p50F / units));
  if (!are_small && !all_within(terms, target.limit)) return reject(terms, target);
  const Index count = terms.columns;
  for (Index row = 0; row < terms.rows; ++row) {
    const float* HWY_RESTRICT values = terms.floats(row);
    Fixed* HWY_RESTRICT sums = target.sums + row * stride;
    if (are_small) {
      for (Index i = 0; i < count; ++i) sums[i] += nearest_small_integer(values[i] * units);
    } else {
      for (Index i = 0; i < count; ++i) sums[i] += target.convert(values[i]);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
