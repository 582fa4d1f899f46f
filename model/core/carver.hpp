#pragma once

#include <cstddef>
#include <limits>
#include <stdexcept>

#include "model/core/matrix.hpp"

namespace lockstep {

/// Cuts a region of memory into arrays. Without a region it only counts, so the code that uses
/// memory is also the code that says how much it needs.
class Carver {
 public:
  Carver() = default;
  Carver(std::byte* region, Index bytes) : region_(region), capacity_(bytes) {}

  template <class T>
  T* array(Index count) {
    return static_cast<T*>(take(count * static_cast<Index>(sizeof(T))));
  }

  Matrix matrix(DType dtype, Index rows, Index columns) {
    return Matrix::dense(take(rows * columns * size_of(dtype)), dtype, rows, columns);
  }

  /// A region of its own, for a caller that carves it again and again.
  Carver region(Index bytes) { return {array<std::byte>(bytes), bytes}; }

  Index used() const { return used_; }

 private:
  // Libraries may choose kernels by alignment, so it must not depend on what was carved before.
  static constexpr Index alignment = 256;

  void* take(Index bytes) {
    const Index offset = used_;
    used_ += round_up(bytes, alignment);
    if (used_ > capacity_) throw std::logic_error("more memory was carved than was reserved");
    return region_ == nullptr ? nullptr : region_ + offset;
  }

  std::byte* region_ = nullptr;
  Index capacity_ = std::numeric_limits<Index>::max();
  Index used_ = 0;
};

}  // namespace lockstep
