#pragma once

// The two products that attention is made of, on tensor cores. A block keeps a tile of its own
// tokens and streams tiles of the other tokens past it. Each warp has a strip of 16 own tokens.

#include "model/kernels/gpu/warp.hpp"

namespace lockstep::gpu::flash {

inline constexpr int block_threads = 256;
inline constexpr int strip_tokens = 16;
/// A chunk is 16 bytes of a head.
inline constexpr int chunk_elements = 8;

LOCKSTEP_ON_GPU int lane() { return thread_number() % 32; }
/// Of the thread's first cell in a strip. Its others lie at distances that are known when the
/// kernel is compiled, and adding those last keeps the compiler from giving each sum a register.
LOCKSTEP_ON_GPU int lane_row() { return thread_number_again() % 32 / 4; }
LOCKSTEP_ON_GPU int lane_column() { return thread_number_again() % 4 * 2; }

/// Over the four lanes that share a row. All of them get the same bits.
LOCKSTEP_ON_GPU float sum_of_row(float value) {
  value += exchange(value, 1);
  return value + exchange(value, 2);
}
LOCKSTEP_ON_GPU float highest_of_row(float value) {
  value = fmaxf(value, exchange(value, 1));
  return fmaxf(value, exchange(value, 2));
}

/// A thread's share of a strip of fp32 values.
template <int columns>
struct Strip : Array<Cells, columns / 8> {
  static constexpr int cells = columns / 2;

  LOCKSTEP_ON_GPU float& cell(int i) { return (*this)[i / 4][i % 4]; }
  /// Which of the thread's two rows a cell is in. They lie 8 apart.
  LOCKSTEP_ON_GPU static int row_of(int i) { return i / 2 % 2; }
  /// From `lane_column`.
  LOCKSTEP_ON_GPU static int column_of(int i) { return i / 4 * 8 + i % 2; }

  /// Calls `body(value, row, column)`.
  template <class Body>
  LOCKSTEP_ON_GPU void for_each(const Body& body) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < cells; ++i) body(cell(i), row_of(i), column_of(i));
  }
};

/// One head of the tokens of a row from some position on, in device memory.
struct Heads {
  std::uint16_t* first;
  Index stride;
  int tokens;
  int size;
  bool has_chunks;  ///< Whether each head is whole, aligned chunks.

  LOCKSTEP_ON_GPU bool has(int token, int column) const { return token < tokens && column < size; }
  LOCKSTEP_ON_GPU std::uint16_t* at(int token, int column) const {
    return first + token * stride + column;
  }
};

/// Heads in shared memory, padded with zeros to `width` elements and to `tokens`.
template <int tokens, int width, int threads = block_threads>
struct Tile {
  static constexpr int bytes = 2 * tokens * width;
  static constexpr int row_chunks = width / chunk_elements;
  static constexpr int tokens_at_once = threads / row_chunks;
  static_assert(row_chunks >= 8 && tokens_at_once % 8 == 0 && tokens % tokens_at_once == 0);

  unsigned char* data;

  /// The chunks of each row are shuffled, so that 8 rows of one column lie in different banks.
  LOCKSTEP_ON_GPU static int offset_of(int token, int column) {
    return 2 * (token * width + (column ^ (token % 8 * chunk_elements)));
  }
  /// What lies a multiple of 8 tokens and of 8 columns on from an offset. The columns must not
  /// carry.
  LOCKSTEP_ON_GPU std::uint16_t* at(int offset, int tokens_on = 0, int columns_on = 0) const {
    const int bytes_on = 2 * (tokens_on * width + columns_on / 64 * 64);
    return reinterpret_cast<std::uint16_t*>(data + (offset ^ (columns_on % 64 * 2)) + bytes_on);
  }

  /// Calls `body(here, there, exists)` for the thread's chunks, or else for its elements.
  template <class Body>
  LOCKSTEP_ON_GPU void for_each_chunk(const Heads& heads, const Body& body) const {
    const int thread = thread_number_again();
    const int token = thread / row_chunks;
    const int column = thread % row_chunks * chunk_elements;
    const int tokens_left = column < heads.size ? heads.tokens - token : 0;
    std::uint16_t* there = heads.at(token, column);
    LOCKSTEP_UNROLL
    for (int on = 0; on < tokens; on += tokens_at_once) {
      body(at(offset_of(token, column), on), there, on < tokens_left);
      there += tokens_at_once * heads.stride;
    }
  }
  template <class Body>
  LOCKSTEP_ON_GPU void for_each_element(const Heads& heads, const Body& body) const {
    LOCKSTEP_NO_UNROLL
    for (int i = thread_number_again(); i < tokens * width; i += threads) {
      body(at(offset_of(i / width, i % width)), heads.at(i / width, i % width),
           heads.has(i / width, i % width));
    }
  }

  LOCKSTEP_ON_GPU void start_loading(const Heads& heads) const {
    if (heads.has_chunks) {
      for_each_chunk(heads, [&](std::uint16_t* here, const std::uint16_t* there, bool exists) {
        start_copy<16>(here, exists ? there : heads.first, exists);
      });
    } else {
      for_each_element(heads, [](std::uint16_t* here, const std::uint16_t* there, bool exists) {
        *here = exists ? *there : 0;
      });
    }
  }

  LOCKSTEP_ON_GPU void store(const Heads& heads) const {
    if (heads.has_chunks) {
      for_each_chunk(heads, [](const std::uint16_t* here, std::uint16_t* there, bool exists) {
        if (exists) copy_chunk(there, here);
      });
    } else {
      for_each_element(heads, [](const std::uint16_t* here, std::uint16_t* there, bool exists) {
        if (exists) *there = *here;
      });
    }
  }

  /// Where a lane starts to load the quarters of a 16 by 16 square: down and then across, or across
  /// and then down.
  LOCKSTEP_ON_GPU static int down(int token, int column, int own = lane()) {
    return offset_of(token + own % 16, column + own / 16 * 8);
  }
  LOCKSTEP_ON_GPU static int across(int own = lane()) {
    return offset_of(own % 8 + own / 16 * 8, own / 8 % 2 * 8);
  }
};

/// How a block's warps share its own tokens, for heads of up to `head_width` elements.
template <DType type, int head_width>
struct Warps {
  static constexpr int width = head_width;
  /// Sums for more columns would not fit the registers, so two warps share a wider strip.
  static constexpr int sum_columns = width < 128 ? width : 128;
  static constexpr int sharers = width / sum_columns;
  static constexpr int own_tokens = block_threads / 32 / sharers * strip_tokens;

  using OwnTile = Tile<own_tokens, width>;
  using Sums = Strip<sum_columns>;

  LOCKSTEP_ON_GPU static int first_token(int thread = thread_number()) {
    return thread / 32 / sharers * strip_tokens;
  }
  LOCKSTEP_ON_GPU static int first_column() { return thread_number() / 32 % sharers * sum_columns; }

  /// The warp's strip of a tile. If it is not `held` in registers, each product reads it again.
  template <bool held>
  class OwnStrip {
   public:
    LOCKSTEP_ON_GPU explicit OwnStrip(const OwnTile& own) : own_(own) {
      if constexpr (held) {
        LOCKSTEP_UNROLL
        for (int k = 0; k < width; k += 16) squares_[k / 16] = square(first_token(), k);
      }
    }

    /// dots[i][j] = own token i . other token j
    template <int count>
    LOCKSTEP_ON_GPU Strip<count> dots(const Tile<count, width>& others) const {
      Strip<count> all{};
      const int token = held ? 0 : first_token(thread_number_again());
      LOCKSTEP_UNROLL
      for (int k = 0; k < width; k += 16) {
        const Fragment a = held ? squares_[held ? k / 16 : 0] : square(token, k);
        LOCKSTEP_UNROLL
        for (int j = 0; j < count; j += 16) {
          const Fragment b = load_fragment<false>(others.at(Tile<count, width>::across(), j, k));
          multiply_add<type>(a, b[0], b[1], all[j / 8]);
          multiply_add<type>(a, b[2], b[3], all[j / 8 + 1]);
        }
      }
      return all;
    }

   private:
    LOCKSTEP_ON_GPU Fragment square(int token, int column) const {
      return load_fragment<false>(own_.at(OwnTile::down(token, 0), 0, column));
    }

    OwnTile own_;
    Array<Fragment, held ? width / 16 : 1> squares_{};
  };

  /// Adds weights[i][j], rounded to 16 bits, times other token j to the sum of own token i.
  template <int count>
  LOCKSTEP_ON_GPU static void add_weighted(const Strip<count>& weights,
                                           const Tile<count, width>& others, Sums& sums) {
    LOCKSTEP_UNROLL
    for (int j = 0; j < count; j += 16) {
      const Cells& left = weights[j / 8];
      const Cells& right = weights[j / 8 + 1];
      const Fragment a{{narrow_pair(type, left[0], left[1]), narrow_pair(type, left[2], left[3]),
                        narrow_pair(type, right[0], right[1]),
                        narrow_pair(type, right[2], right[3])}};
      LOCKSTEP_UNROLL
      for (int column = 0; column < sum_columns; column += 16) {
        const Fragment b =
            load_fragment<true>(others.at(Tile<count, width>::down(0, first_column()), j, column));
        multiply_add<type>(a, b[0], b[1], sums[column / 8]);
        multiply_add<type>(a, b[2], b[3], sums[column / 8 + 1]);
      }
    }
  }

  /// Through a tile that no warp reads any more, so that device memory gets whole chunks. The
  /// factors are for the thread's two rows.
  LOCKSTEP_ON_GPU static void store(Sums& sums, const Array<float, 2>& factors,
                                    const OwnTile& spent, const Heads& out) {
    const int first =
        OwnTile::offset_of(first_token() + lane_row(), first_column() + lane_column());
    LOCKSTEP_UNROLL
    for (int i = 0; i < Sums::cells; i += 2) {
      const int row = Sums::row_of(i);
      store_pair(spent.at(first, 8 * row, Sums::column_of(i)),
                 narrow_pair(type, sums.cell(i) * factors[row], sums.cell(i + 1) * factors[row]));
    }
    sync_block();
    spent.store(out);
  }
};

}  // namespace lockstep::gpu::flash
