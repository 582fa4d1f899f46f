#pragma once

// How tiles reach the warps that compute. A block stays on its multiprocessor, and one of its warps
// fetches the tiles of one task after another into rings of buffers.

#include "model/kernels/hopper/attention_call.hpp"
#include "model/kernels/hopper/ring.cuh"

namespace lockstep::hopper {

/// A tile of own tokens of one row and head. Tiles are cut from the start of each row.
struct Task {
  int head;
  int row_start;
  int length;  ///< Of the row. It is negative after the last task.
  int first;   ///< In the row.
};

/// Of a query, for the keys' pass.
struct alignas(8) QueryFigures {
  float log2_sum, output_dot;
};

template <Pass of_pass, int size>
struct Pipeline {
  static constexpr Pass pass = of_pass;
  static constexpr int head_size = size;
  static constexpr bool owns_keys = pass == Pass::key_gradients;
  static constexpr int threads = 128 * (groups + 1);
  static constexpr int other_tokens = tiling_of(pass, size).other_tokens;
  static constexpr int own_buffers = tiling_of(pass, size).own_buffers;
  static constexpr int other_buffers = tiling_of(pass, size).other_buffers;

  static constexpr int own_matrices = pass == Pass::forward ? 1 : 2;
  static constexpr int own_bytes = 2 * own_tokens * size;
  static constexpr int other_bytes = 2 * other_tokens * size;
  static constexpr int figure_bytes = owns_keys ? other_tokens * sizeof(QueryFigures) : 0;
  static constexpr int others_at = own_buffers * own_matrices * own_bytes;
  static constexpr int figures_at = others_at + other_buffers * 2 * other_bytes;
  static constexpr int tasks_at = figures_at + other_buffers * figure_bytes;
  static constexpr int own_ring_at = tasks_at + own_buffers * sizeof(Task);
  static constexpr int other_ring_at = own_ring_at + Ring<own_buffers>::bytes;
  /// The swizzle repeats after so many bytes.
  static constexpr int alignment = 1024;
  static constexpr int shared_bytes = other_ring_at + Ring<other_buffers>::bytes + alignment;
  static_assert(shared_bytes <= 227 * 1024);
  static_assert(own_bytes <= 2 * other_bytes, "the output's tile borrows a buffer of the others");

  const Call& call;
  Shared base;
  Ring<own_buffers> own_ring;
  Ring<other_buffers> other_ring;

  LOCKSTEP_ON_HOPPER Pipeline(const Call& given, Shared memory)
      : call(given),
        base((memory + alignment - 1) / alignment * alignment),
        own_ring{base + own_ring_at},
        other_ring{base + other_ring_at} {
    if (threadIdx.x == 0) {
      own_ring.start(1, 4 * groups);
      other_ring.start(owns_keys ? 1 + 32 : 1, 4 * groups);
    }
    __syncthreads();
  }

  LOCKSTEP_ON_HOPPER Shared own(int matrix) const {
    return base + (own_ring.buffer * own_matrices + matrix) * own_bytes;
  }
  LOCKSTEP_ON_HOPPER Shared other(int matrix, int buffer) const {
    return base + others_at + (2 * buffer + matrix) * other_bytes;
  }
  LOCKSTEP_ON_HOPPER Shared other(int matrix) const { return other(matrix, other_ring.buffer); }
  LOCKSTEP_ON_HOPPER QueryFigures* figures() const {
    return pointer_to<QueryFigures>(base + figures_at + other_ring.buffer * figure_bytes);
  }
  LOCKSTEP_ON_HOPPER Task& task() const {
    return pointer_to<Task>(base + tasks_at)[own_ring.buffer];
  }

  /// The tiles of others that some own tokens meet.
  LOCKSTEP_ON_HOPPER int first_tile(int first_own) const {
    return max(0, first_own - call.before) / other_tokens;
  }
  LOCKSTEP_ON_HOPPER int end_tile(int last_own, int length) const {
    return min(length - 1, last_own + call.after) / other_tokens + 1;
  }

  LOCKSTEP_ON_HOPPER void fetch_all() {
    const int blocks = gridDim.x;
    // Tasks get shorter, so dealing every second round backwards evens out the blocks' work.
    for (int round = 0;; ++round) {
      const int number = round * blocks + (round % 2 == 0 ? blockIdx.x : blocks - 1 - blockIdx.x);
      if (number >= call.tiles * call.own_heads) break;
      const Task next = task_of(number);
      if (next.first >= next.length) continue;
      fetch_own(next);
      if constexpr (pass == Pass::query_gradients) fetch_output(next);
      if constexpr (owns_keys) {
        const int first_head = next.head * call.heads_per_key;
        for (int i = 0; i < call.heads_per_key; ++i) fetch_others(next, first_head + i);
      } else {
        fetch_others(next, next.head / call.heads_per_key);
      }
    }
    own_ring.await_empty();
    if (lane() != 0) return;
    task().length = -1;
    own_ring.full().arrive();
  }

 private:
  /// Late queries and early keys have most to do, and come first.
  LOCKSTEP_ON_HOPPER Task task_of(int number) const {
    const int head = number % call.own_heads;
    const int turn = number / call.own_heads;
    const int tile = owns_keys ? turn : call.tiles - 1 - turn;
    if (const int length = call.common_length; length > 0) {
      return {head, tile % call.rows * length, length, tile / call.rows * own_tokens};
    }
    // Row r has the tiles from number r + start / own_tokens on, which needs no table.
    int row = 0;
    for (int end = call.rows; end - row > 1;) {
      const int middle = (row + end) / 2;
      if (middle + call.row_starts[middle] / own_tokens <= tile) {
        row = middle;
      } else {
        end = middle;
      }
    }
    const int start = call.row_starts[row];
    return {head, start, call.row_starts[row + 1] - start,
            (tile - row - start / own_tokens) * own_tokens};
  }

  template <int tokens>
  LOCKSTEP_ON_HOPPER static void fetch_tile(Shared to, const CUtensorMap& from, int token, int head,
                                            Barrier full) {
    for (int panel = 0; panel < size / panel_columns; ++panel) {
      fetch_panel(to + panel * tokens * panel_row_bytes, from, token,
                  head * size + panel * panel_columns, full);
    }
  }

  LOCKSTEP_ON_HOPPER void fetch_own(const Task& next) {
    own_ring.await_empty();
    if (lane() == 0) {
      const Barrier full = own_ring.full();
      const int token = next.row_start + next.first;
      task() = next;
      full.arrive_expecting(own_matrices * own_bytes);
      fetch_tile<own_tokens>(own(0), call.own.first, token, next.head, full);
      if (own_matrices == 2)
        fetch_tile<own_tokens>(own(1), call.own.second, token, next.head, full);
    }
    // A lane that fell a whole ring behind would wait for a phase that has passed.
    __syncwarp();
    own_ring.advance();
  }

  LOCKSTEP_ON_HOPPER void fetch_output(const Task& next) {
    other_ring.await_empty();
    if (lane() == 0) {
      other_ring.full().arrive_expecting(own_bytes);
      fetch_tile<own_tokens>(other(0), call.output, next.row_start + next.first, next.head,
                             other_ring.full());
    }
    __syncwarp();
    other_ring.advance();
  }

  LOCKSTEP_ON_HOPPER void fetch_others(const Task& next, int head) {
    const int end = end_tile(next.first + own_tokens - 1, next.length);
    for (int tile = first_tile(next.first); tile < end; ++tile) {
      const int position = tile * other_tokens;
      [[maybe_unused]] QueryFigures loaded[other_tokens / 32];
      if constexpr (owns_keys) {
#pragma unroll
        for (int i = 0; i < other_tokens / 32; ++i) {
          const int query = next.row_start + min(position + 32 * i + lane(), next.length - 1);
          loaded[i] = {call.log_sums[head * call.log_sum_stride + query],
                       call.output_dots[query * call.output_dot_stride + head]};
        }
      }
      other_ring.await_empty();
      const Barrier full = other_ring.full();
      if (lane() == 0) {
        const int token = next.row_start + position;
        full.arrive_expecting(2 * other_bytes);
        fetch_tile<other_tokens>(other(0), call.other.first, token, head, full);
        fetch_tile<other_tokens>(other(1), call.other.second, token, head, full);
      }
      if constexpr (owns_keys) {
#pragma unroll
        for (int i = 0; i < other_tokens / 32; ++i) {
          figures()[32 * i + lane()] = {loaded[i].log2_sum * log2_e, loaded[i].output_dot};
        }
        full.arrive();
      }
      __syncwarp();
      other_ring.advance();
    }
  }
};

}  // namespace lockstep::hopper
