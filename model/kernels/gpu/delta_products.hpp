#pragma once

// Products of a warp's strip of 16 rows with a tile in shared memory, in bf16 with fp32 sums.

#include "model/kernels/gpu/flash_tiles.hpp"

namespace lockstep::gpu::delta {

using flash::lane;
using flash::lane_column;
using flash::lane_row;
using flash::Strip;

inline constexpr int strip_rows = 16;

LOCKSTEP_ON_GPU int warp_number() { return thread_number_again() / 32; }

/// Calls `body(value, row, column)` for the thread's cells, with their places in the strip.
template <int columns, class Body>
LOCKSTEP_ON_GPU void for_each_cell(Strip<columns>& strip, const Body& body) {
  const int first_row = lane_row();
  const int first_column = lane_column();
  strip.for_each([&](float& value, int row, int column) {
    body(value, first_row + 8 * row, first_column + column);
  });
}

LOCKSTEP_ON_GPU float widen_half(std::uint32_t pair, int half) {
  return bits_as<float>(half == 0 ? pair << 16 : pair & 0xffff0000U);
}

/// A strip in bf16, as the left factor of a product. Its cells are numbered like a `Strip`'s.
template <int columns>
struct Factor : Array<Fragment, columns / 16> {
  LOCKSTEP_ON_GPU std::uint32_t pair(int i) const { return (*this)[i / 8][i % 8 / 2]; }
  LOCKSTEP_ON_GPU float cell(int i) const { return widen_half(pair(i), i % 2); }

  LOCKSTEP_ON_GPU Strip<columns> widened() const {
    Strip<columns> strip;
    LOCKSTEP_UNROLL
    for (int i = 0; i < Strip<columns>::cells; ++i) strip.cell(i) = cell(i);
    return strip;
  }
};

template <int columns>
LOCKSTEP_ON_GPU Factor<columns> rounded(Strip<columns> strip) {
  Factor<columns> factor;
  LOCKSTEP_UNROLL
  for (int i = 0; i < Strip<columns>::cells; i += 2)
    factor[i / 8][i % 8 / 2] = narrow_pair(DType::bf16, strip.cell(i), strip.cell(i + 1));
  return factor;
}

/// Each column times `scale(column)`.
template <int columns, class Scale>
LOCKSTEP_ON_GPU Strip<columns> scaled(Strip<columns> strip, const Scale& scale) {
  for_each_cell(strip, [&](float& value, int /*row*/, int column) { value *= scale(column); });
  return strip;
}

/// Whether a tile holds a matrix or its transpose.
enum class Lies { plain, turned };

/// Of the matrix in a tile, the strip that starts at a row and a column.
template <int columns, Lies lies, class Tile>
LOCKSTEP_ON_GPU Factor<columns> load_factor(const Tile& tile, int row, int column = 0) {
  const int own = thread_number_again() % 32;
  Factor<columns> factor;
  LOCKSTEP_UNROLL
  for (int on = 0; on < columns; on += 16) {
    factor[on / 16] = lies == Lies::plain
                          ? load_fragment<false>(tile.at(Tile::down(0, 0, own), row, column + on))
                          : load_fragment<true>(tile.at(Tile::across(own), column + on, row));
  }
  return factor;
}

/// The reverse of `load_factor`.
template <Lies lies, int columns, class Tile>
LOCKSTEP_ON_GPU void store_factor(const Factor<columns>& factor, const Tile& tile, int row,
                                  int column = 0) {
  const int own_row = lane_row();
  const int own_column = lane_column();
  LOCKSTEP_UNROLL
  for (int i = 0; i < Strip<columns>::cells; i += 2) {
    const int rows_on = row + 8 * Strip<columns>::row_of(i);
    const int columns_on = column + Strip<columns>::column_of(i);
    if constexpr (lies == Lies::plain) {
      store_pair(tile.at(Tile::offset_of(own_row, own_column), rows_on, columns_on),
                 factor.pair(i));
    } else {
      LOCKSTEP_UNROLL
      for (int half = 0; half < 2; ++half) {
        *tile.at(Tile::offset_of(own_column + half, own_row), columns_on, rows_on) =
            static_cast<std::uint16_t>(factor.pair(i) >> 16 * half);
      }
    }
  }
}

/// The part of a square matrix that a product takes, by its place beside the diagonal.
enum class Part { whole, above, on_and_above, below, on_and_below };

template <Part part>
LOCKSTEP_ON_GPU constexpr bool holds(int row, int column) {
  if (part == Part::whole) return true;
  if (row == column) return part == Part::on_and_above || part == Part::on_and_below;
  return (row < column) == (part == Part::above || part == Part::on_and_above);
}

/// Of a right factor's square on the diagonal, whose quarters go down and then across.
template <Part part>
LOCKSTEP_ON_GPU Fragment masked(const Fragment& square) {
  const int row = lane() % 4 * 2;
  const int column = lane() / 4;
  const std::uint32_t mask =
      (holds<part>(row, column) ? 0xffffU : 0) | (holds<part>(row + 1, column) ? 0xffff0000U : 0);
  return {{square[0] & mask, holds<part>(8, 0) ? square[1] : 0, holds<part>(0, 8) ? square[2] : 0,
           square[3] & mask}};
}

/// sums += left right, where `right` starts at a column and a row of the matrix in a tile.
template <Lies lies, Part part = Part::whole, int depth, int columns, class Tile>
LOCKSTEP_ON_GPU void add_product(const Factor<depth>& left, const Tile& right, Strip<columns>& sums,
                                 int first_column = 0, int first_row = 0) {
  const int own = thread_number_again() % 32;
  LOCKSTEP_UNROLL
  for (int row = 0; row < depth; row += 16) {
    LOCKSTEP_UNROLL
    for (int on = 0; on < columns; on += 16) {
      if (row != on && !holds<part>(row, on)) continue;
      const int column = first_column + on;
      Fragment square =
          lies == Lies::plain
              ? load_fragment<true>(right.at(Tile::down(0, 0, own), first_row + row, column))
              : load_fragment<false>(right.at(Tile::across(own), column, first_row + row));
      if (part != Part::whole && row == on) square = masked<part>(square);
      multiply_add<DType::bf16>(left[row / 16], square[0], square[1], sums[on / 8]);
      multiply_add<DType::bf16>(left[row / 16], square[2], square[3], sums[on / 8 + 1]);
    }
  }
}

template <int columns, Lies lies, int depth, class Tile>
LOCKSTEP_ON_GPU Strip<columns> product(const Factor<depth>& left, const Tile& right,
                                       int first_column = 0) {
  Strip<columns> sums{};
  add_product<lies>(left, right, sums, first_column);
  return sums;
}

/// Of a value from each lane of a warp.
struct LaneSums {
  float before = 0, after = 0;  ///< Without the lane's own.
  float all;

  LOCKSTEP_ON_GPU explicit LaneSums(float own) : all(own) {
    LOCKSTEP_UNROLL
    for (int bit = 1; bit < 32; bit *= 2) {
      const float others = exchange(all, bit);
      const bool come_first = (lane() & bit) != 0;
      before += come_first ? others : 0;
      after += come_first ? 0 : others;
      all += others;
    }
  }
};

}  // namespace lockstep::gpu::delta
