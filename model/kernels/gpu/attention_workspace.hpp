#pragma once

// The scratch memory of attention on a GPU. A plan needs these sizes in every build.

#include <algorithm>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/carver.hpp"

namespace lockstep::gpu {

/// What cuDNN takes at all. Whether it takes a given shape on a given GPU, it says itself.
inline bool may_use_library(DType dtype, Index head_size) {
  return dtype != DType::fp32 && head_size % 8 == 0;
}

/// The shape of a micro-batch whose rows are padded at their ends to one length.
struct PaddedShape {
  /// On Hopper, the deterministic backward pass keeps two bytes for every score. Calls are cut to
  /// stay under this many.
  static constexpr Index most_score_bytes = Index{2} << 30;

  DType dtype;
  Index rows, length, heads, key_heads, head_size;

  /// Every length needs a graph of its own, so there are at most eight to an octave.
  static Index length_for(Index longest_row) {
    Index step = 128;
    while (16 * step <= longest_row) step *= 2;
    return round_up(longest_row, step);
  }

  Index tokens() const { return rows * length; }
  Index score_bytes() const { return 2 * rows * heads * length * length; }
  /// What the library may use: the scores, fp32 sums for three gradients, and a value per softmax.
  Index library_bytes() const {
    return std::min(score_bytes(), most_score_bytes) + tokens() * heads * (3 * head_size + 4) * 4 +
           (Index{1} << 20);
  }
};

struct PaddedHeads {
  Matrix queries, keys, values, output;

  static PaddedHeads carve(Carver& memory, const PaddedShape& shape) {
    const auto heads = [&](Index count) {
      return memory.matrix(shape.dtype, shape.tokens(), count * shape.head_size);
    };
    return {heads(shape.heads), heads(shape.key_heads), heads(shape.key_heads), heads(shape.heads)};
  }
};

/// It never shrinks as the shape grows, so a plan's bound holds for every micro-batch.
struct AttentionWorkspace {
  PaddedHeads values, gradients;
  float* log_sums;  ///< By row, head and position.
  std::byte* library;

  AttentionWorkspace(Carver& memory, const PaddedShape& shape)
      : values(PaddedHeads::carve(memory, shape)),
        gradients(PaddedHeads::carve(memory, shape)),
        log_sums(memory.array<float>(shape.tokens() * shape.heads)),
        library(memory.array<std::byte>(shape.library_bytes())) {}
};

inline std::vector<Index> compiled_row_lengths(Index longest_row) {
  std::vector<Index> lengths;
  for (Index length = 4096; length / 2 < longest_row; length *= 2) {
    lengths.push_back(std::min(length, longest_row));
  }
  return lengths;
}

inline Index attention_workspace_bytes(DType dtype, BatchSize size, Index heads, Index key_heads,
                                       Index head_size) {
  if (!may_use_library(dtype, head_size)) return 0;
  Carver counter;
  [[maybe_unused]] const AttentionWorkspace counted(
      counter,
      {dtype, size.rows, PaddedShape::length_for(size.longest_row), heads, key_heads, head_size});
  return counter.used();
}

}  // namespace lockstep::gpu
