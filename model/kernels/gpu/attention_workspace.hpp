#pragma once

// The scratch memory of attention on a GPU. A plan needs these sizes in every build.

#include <algorithm>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"

namespace lockstep::gpu {

/// Rows of one length, which is what cuDNN takes.
struct DenseShape {
  /// Before Blackwell, the deterministic backward pass keeps two bytes for every score. Calls are
  /// cut to stay under this many.
  static constexpr Index most_score_bytes = Index{2} << 30;
  /// The rows of a full micro-batch must be a multiple of this.
  static constexpr Index length_step = 128;
  /// Other rows are padded to a power of two, from this one on. In shorter rows attention is too
  /// small a part of a step to pay for the copies and for compiling a kernel.
  static constexpr Index shortest_padded = 4096;

  DType dtype;
  Index rows, length, heads, key_heads, head_size;

  /// Zero for a row that is too short.
  static Index padded_length(Index row_length) {
    if (row_length <= shortest_padded / 2) return 0;
    Index padded = shortest_padded;
    while (padded < row_length) padded *= 2;
    return padded;
  }

  bool suits_library() const {
    return dtype != DType::fp32 && head_size % 8 == 0 && head_size <= 128;
  }

  Index tokens() const { return rows * length; }
  Index score_bytes() const { return 2 * rows * heads * length * length; }
  /// What the library may use: the scores, fp32 sums for three gradients, and a value per softmax.
  Index library_bytes() const {
    return std::min(score_bytes(), most_score_bytes) + tokens() * heads * (3 * head_size + 4) * 4 +
           (Index{1} << 20);
  }
};

struct DenseHeads {
  Matrix queries, keys, values, output;

  static DenseHeads carve(Carver& memory, const DenseShape& shape) {
    const auto heads = [&](Index count) {
      return memory.matrix(shape.dtype, shape.tokens(), count * shape.head_size);
    };
    return {heads(shape.heads), heads(shape.key_heads), heads(shape.key_heads), heads(shape.heads)};
  }
};

struct LibraryWorkspace {
  float* log_sums;  ///< By row, head and position.
  std::byte* library;
  /// The rest is for a padded row only.
  std::int32_t* row_length = nullptr;
  DenseHeads values, gradients;

  LibraryWorkspace(Carver& memory, const DenseShape& shape, bool is_padded)
      : log_sums(memory.array<float>(shape.tokens() * shape.heads)),
        library(memory.array<std::byte>(shape.library_bytes())) {
    if (!is_padded) return;
    row_length = memory.array<std::int32_t>(1);
    values = DenseHeads::carve(memory, shape);
    gradients = DenseHeads::carve(memory, shape);
  }
};

/// What each query head adds to the gradients of the key and the value that it shares.
struct GradientsByHead {
  Matrix keys, values;

  static GradientsByHead carve(Carver& memory, DType dtype, Index tokens, Index query_width) {
    return {memory.matrix(dtype, tokens, query_width), memory.matrix(dtype, tokens, query_width)};
  }
};

inline std::vector<Index> compiled_row_lengths(Index longest_row) {
  std::vector<Index> lengths;
  for (Index length = DenseShape::shortest_padded; length / 2 < longest_row; length *= 2) {
    lengths.push_back(std::min(length, longest_row));
  }
  return lengths;
}

/// It never shrinks as the size grows, so a plan's bound holds for every micro-batch.
inline Index attention_workspace_bytes(DType dtype, BatchSize size, Index heads, Index key_heads,
                                       Index head_size, bool is_causal) {
  if (dtype == DType::fp32) return 0;
  Carver flash;
  if (heads > key_heads) GradientsByHead::carve(flash, dtype, size.tokens, heads * head_size);
  const auto of_library = [&](Index rows, Index length, bool is_padded) {
    const DenseShape shape{dtype, rows, length, heads, key_heads, head_size};
    if (!is_causal || !shape.suits_library() || length < DenseShape::length_step) return Index{0};
    Carver counter;
    [[maybe_unused]] const LibraryWorkspace counted(counter, shape, is_padded);
    return counter.used();
  };
  Index most =
      std::max(flash.used(), of_library(1, DenseShape::padded_length(size.longest_row), true));
  // A full micro-batch may be of shorter rows than the longest, as of evaluation data.
  constexpr Index step = DenseShape::length_step;
  for (Index length = step; length <= std::min(size.longest_row, size.tokens); length += step) {
    // With so many rows, the longest need the most.
    const Index rows = std::max<Index>(1, std::min(size.rows, size.tokens / length));
    length = std::min(size.longest_row, size.tokens / rows) / step * step;
    most = std::max(most, of_library(rows, length, false));
  }
  return most;
}

}  // namespace lockstep::gpu
