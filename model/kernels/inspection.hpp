#pragma once

#include <cstdint>

#include "model/core/device.hpp"
#include "model/core/matrix.hpp"

/// What the self-test does to device memory: it makes operands, takes checksums and copies samples.
namespace lockstep::inspection {

enum class Element { fp32, bf16, fp16, int32, int64 };

/// Like a `Matrix`, but it may hold integers too.
struct Grid {
  void* data = nullptr;
  Element element = Element::fp32;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;

  static Grid of(const Matrix& matrix) {
    const Element narrow = matrix.dtype == DType::bf16 ? Element::bf16 : Element::fp16;
    return {matrix.data, matrix.dtype == DType::fp32 ? Element::fp32 : narrow, matrix.rows,
            matrix.columns, matrix.stride};
  }

  bool is_narrow() const { return element == Element::bf16 || element == Element::fp16; }
  Index element_bytes() const {
    if (is_narrow()) return 2;
    return element == Element::int64 ? 8 : 4;
  }
  std::byte* address(Index row, Index column) const {
    return static_cast<std::byte*>(data) + (row * stride + column) * element_bytes();
  }
};

/// Seeded values, spread evenly between `magnitude` and its negative. An int64 counts as a `Fixed`.
struct Pattern {
  std::uint32_t seed = 0;
  float magnitude = 1;
  /// Only odd multiples of a 64th of the magnitude. Sums of their products are exact in fp32.
  bool is_coarse = false;
  float last = 0;  ///< If set, the value of the last element.
};

void fill_pattern(const ExecSpace& space, const Grid& grid, const Pattern& pattern);
/// Sets every bit, which is a NaN in each floating-point type.
void fill_poison(const ExecSpace& space, const Grid& grid);

/// The members have the type for which CUDA has atomic operations.
struct Survey {
  static constexpr unsigned long long none = ~0ULL;

  unsigned long long checksum = 0;      ///< A change to any one element changes it.
  unsigned long long first_nan = none;  ///< Counted row by row.
};

/// Adds a grid to a `survey` in device memory.
void add_to_survey(const ExecSpace& space, const Grid& grid, Survey* survey);

/// sample[i][j] = whole[rows[i]][columns[j]]. A null list stands for all.
void copy_sample(const ExecSpace& space, const Grid& whole, const std::int32_t* rows,
                 const std::int32_t* columns, const Grid& sample);

}  // namespace lockstep::inspection
