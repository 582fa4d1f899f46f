#pragma once

#include <cstddef>

#include "model/core/numbers.hpp"

namespace lockstep {

/// A row-major window on device memory that something else owns. The element type is a run-time
/// value, so that models are written once for every precision.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::fp32;
  Index rows = 0;
  Index columns = 0;
  Index stride = 0;

  static Matrix dense(void* data, DType dtype, Index rows, Index columns) {
    return {data, dtype, rows, columns, columns};
  }

  LOCKSTEP_INLINE bool empty() const { return data == nullptr; }

  LOCKSTEP_INLINE float load(Index row, Index column) const {
    return load_number(data, dtype, row * stride + column);
  }

  LOCKSTEP_INLINE void store(Index row, Index column, float value) const {
    store_number(data, dtype, row * stride + column, value);
  }

  LOCKSTEP_INLINE void* address(Index row, Index column) const {
    return static_cast<std::byte*>(data) + (row * stride + column) * size_of(dtype);
  }

  /// For fp32 matrices only.
  LOCKSTEP_INLINE float* floats(Index row = 0) const {
    return static_cast<float*>(data) + row * stride;
  }

  /// The same elements in rows of another width. The matrix must be dense.
  Matrix with_columns(Index count) const {
    return dense(data, dtype, rows * columns / count, count);
  }

  Matrix row_range(Index first, Index count) const {
    return {empty() ? nullptr : address(first, 0), dtype, count, columns, stride};
  }

  Matrix column_range(Index first, Index count) const {
    return {empty() ? nullptr : address(0, first), dtype, rows, count, stride};
  }
};

}  // namespace lockstep
