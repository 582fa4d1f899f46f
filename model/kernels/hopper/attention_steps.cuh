#pragma once

// The steps that the passes of attention are made of, for a group of four warps with 64 own tokens.

#include "model/kernels/hopper/attention_pipeline.cuh"

namespace lockstep::hopper {

template <class Pipe>
struct WarpGroup {
  static constexpr int size = Pipe::head_size;
  static constexpr int others = Pipe::other_tokens;
  static constexpr int score_cells = others / 2;
  static constexpr int sum_cells = size / 2;
  using Scores = float[score_cells];
  using Weights = std::uint32_t[score_cells / 2];
  using Sums = float[sum_cells];

  Pipe& pipe;
  const Call& call;
  Task task;
  int group, warp;  ///< In the block, and in the group.
  int strip;        ///< The position of the first of the warp's 16 tokens.
  bool is_idle;     ///< The row ends before the group's tokens.
  int first_tile, end_tile;
  float factor;  ///< From a dot product to an exponent of 2.

  LOCKSTEP_ON_HOPPER WarpGroup(Pipe& given, const Task& next, int number)
      : pipe(given), call(given.call), task(next), group(number / 4), warp(number % 4) {
    const int first = task.first + 64 * group;
    strip = first + 16 * warp;
    is_idle = first >= task.length;
    first_tile = is_idle ? blocks_end_tile() : pipe.first_tile(first);
    end_tile = is_idle ? blocks_end_tile() : pipe.end_tile(first + 63, task.length);
    factor = call.scale * log2_e;
  }

  LOCKSTEP_ON_HOPPER int position(int row) const { return strip + lane() / 4 + 8 * row; }
  LOCKSTEP_ON_HOPPER bool exists(int row) const { return position(row) < task.length; }
  LOCKSTEP_ON_HOPPER int token(int row) const {
    return task.row_start + min(position(row), task.length - 1);
  }
  LOCKSTEP_ON_HOPPER float& log_sum(int row) const {
    return call.log_sums[task.head * call.log_sum_stride + token(row)];
  }
  /// The group's rows of the first panel of a tile of own tokens.
  LOCKSTEP_ON_HOPPER Shared part_of(Shared tile) const {
    return tile + 64 * group * panel_row_bytes;
  }

  /// Tiles that only the block's other groups meet.
  LOCKSTEP_ON_HOPPER void skip_earlier_tiles() const {
    skip(first_tile - pipe.first_tile(task.first));
  }
  LOCKSTEP_ON_HOPPER void skip_later_tiles() const { skip(blocks_end_tile() - end_tile); }

  /// dots[i][j] = own token i . other token j
  LOCKSTEP_ON_HOPPER void start_dots(Scores& dots, int matrix) const {
    const std::uint64_t own = descriptor_of(part_of(pipe.own(matrix)));
    const std::uint64_t other = descriptor_of(pipe.other(matrix));
#pragma unroll
    for (int k = 0; k < size / 16; ++k) {
      const int panels = k / 4 * panel_row_bytes / 16;
      multiply(dots, own + panels * own_tokens + k % 4 * 2, other + panels * others + k % 4 * 2, k);
    }
    end_group();
  }

  /// Adds weights[i][j] times other token j to the sum of own token i.
  LOCKSTEP_ON_HOPPER static void start_adding(Sums& sums, const Weights& weights, Shared tile) {
    const std::uint64_t other = descriptor_of(tile, others * panel_row_bytes);
#pragma unroll
    for (int k = 0; k < others / 16; ++k)
      add_product(sums, weights + 4 * k, other + k * panel_row_bytes);
    end_group();
  }

  LOCKSTEP_ON_HOPPER static void narrow(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int i = 0; i < score_cells / 2; ++i)
      weights[i] = bf16_pair(scores[2 * i], scores[2 * i + 1]);
  }

  /// That includes the tokens of the next row, with which a row's last tile is filled.
  LOCKSTEP_ON_HOPPER void hide_masked(Scores& scores, int tile) const {
    const int first = tile * others;
    const int last_token = task.length - 1;
    if (first >= strip + 15 - call.before &&
        first + others - 1 <= min(last_token, strip + call.after))
      return;
    const int origin = first + lane() % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int from = position(row) - call.before - origin;
      const int to = min(last_token, position(row) + call.after) - origin;
#pragma unroll
      for (int i = 0; i < score_cells / 2; ++i) {
        const int column = i / 2 * 8 + i % 2;
        if (column < from || column > to) scores[cell_of(row, i)] = -INFINITY;
      }
    }
  }

  LOCKSTEP_ON_HOPPER void store(const Sums& sums, float first_factor, float second_factor,
                                const Result& result) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float scale = row == 0 ? first_factor : second_factor;
      std::uint16_t* to =
          result.data + token(row) * result.stride + task.head * size + lane() % 4 * 8;
#pragma unroll
      for (int column = 0; column < size; column += 32) {
        std::uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int cell = cell_of(row, column / 4 + 2 * i);
          pairs[i] = bf16_pair(sums[cell] * scale, sums[cell + 1] * scale);
        }
        transpose_in_row(pairs);
        if (exists(row))
          *reinterpret_cast<uint4*>(to + column) = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
  }

 private:
  LOCKSTEP_ON_HOPPER int blocks_end_tile() const {
    return pipe.end_tile(task.first + own_tokens - 1, task.length);
  }

  LOCKSTEP_ON_HOPPER void skip(int tiles) const {
    for (; tiles > 0; --tiles) {
      pipe.other_ring.await_full();
      __syncwarp();
      pipe.other_ring.release();
      pipe.other_ring.advance();
    }
  }

  /// Among a row's four lanes, so that each has 16 bytes in a run.
  LOCKSTEP_ON_HOPPER static void transpose_in_row(std::uint32_t (&pairs)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool is_high = (lane() & bit) != 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if ((i & bit) != 0) continue;
        const std::uint32_t got =
            __shfl_xor_sync(whole_warp, is_high ? pairs[i] : pairs[i | bit], bit);
        pairs[i] = is_high ? got : pairs[i];
        pairs[i | bit] = is_high ? pairs[i | bit] : got;
      }
    }
  }
};

}  // namespace lockstep::hopper
