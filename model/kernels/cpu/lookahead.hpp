#pragma once

#include <hwy/base.h>

#include <algorithm>
#include <array>

#include "model/kernels/kernels.hpp"

namespace lockstep::cpu {

/// Into the second-level cache.
HWY_INLINE void fetch_ahead(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Memory that will soon be needed. A product's innermost loop fetches it a few cache lines at a
/// time, since a burst of requests fills the core's queue and stops the arithmetic.
class Lookahead {
 public:
  /// What is added first is fetched first. The last may not get its turn.
  HWY_INLINE void add(const void* first, Index rows, Index row_bytes, Index stride_bytes) {
    blocks_[count_++] = {static_cast<const std::byte*>(first), rows, row_bytes, stride_bytes};
  }
  /// Those of the rows that the matrix has.
  HWY_INLINE void add(const Matrix& matrix, Index first, Index rows) {
    if (matrix.empty() || first >= matrix.rows) return;
    const Index size = size_of(matrix.dtype);
    add(matrix.address(first, 0), std::min(rows, matrix.rows - first), matrix.columns * size,
        matrix.stride * size);
  }

  HWY_INLINE void take_turn() {
    if (current_ == count_) return;
    Block& block = blocks_[current_];
    for (Index at = 0; at < turn_bytes; at += line_bytes) fetch_ahead(block.row + offset_ + at);
    if ((offset_ += turn_bytes) < block.row_bytes) return;
    offset_ = 0;
    block.row += block.stride_bytes;
    if (--block.rows == 0) ++current_;
  }

 private:
  static constexpr Index line_bytes = 64;
  static constexpr Index turn_bytes = 4 * line_bytes;

  struct Block {
    const std::byte* row;
    Index rows;
    Index row_bytes;
    Index stride_bytes;
  };

  /// Partial sums, a result, its addend and the next right factor.
  std::array<Block, 4> blocks_;
  std::size_t count_ = 0;
  std::size_t current_ = 0;
  Index offset_ = 0;
};

}  // namespace lockstep::cpu
