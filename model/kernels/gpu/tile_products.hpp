#pragma once

// The two products that attention is made of, on tiles of 64 tokens in scratch memory. The workers
// form a 16 by 16 grid, and each holds a 4 by 4 square of a result.

#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {

inline constexpr int tile = 64;
inline constexpr int grid_side = 16;

using Square = Array<Floats<4>, 4>;

/// The first row and column of a worker's square.
LOCKSTEP_INLINE int square_row(int worker) { return worker / grid_side * 4; }
LOCKSTEP_INLINE int square_column(int worker) { return worker % grid_side * 4; }

/// One head of a tile's tokens. Past its ends it reads as zeros.
struct HeadTile {
  const Matrix& matrix;
  Index first_token;
  Index first_column;
  Index head_size;

  LOCKSTEP_INLINE bool has(int token, int column) const {
    return first_token + token < matrix.rows && column < head_size;
  }
  LOCKSTEP_INLINE float at(int token, int column) const {
    return has(token, column) ? matrix.load(first_token + token, first_column + column) : 0.0F;
  }
};

struct TileScratch {
  /// Terms of a product that are staged at a time.
  static constexpr int depth = 32;
  /// Four more than a tile, so that a column's elements lie in different banks.
  using Line = Floats<tile + 4>;

  Array<Line, tile> left;
  Array<Line, depth> right;
  /// A value for each row of a tile from each worker that shares the row.
  Array<Floats<grid_side>, tile> along_row;

  LOCKSTEP_INLINE void multiply(int worker, int first_left, Square& sums) const {
    for (int k = 0; k < depth; ++k) {
      const Floats<4> a = pack_at<4>(&left[first_left + k][square_row(worker)]);
      const Floats<4> b = pack_at<4>(&right[k][square_column(worker)]);
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums[i][j] += a[i] * b[j];
      }
    }
  }
};

using TileTeam = Team<TileScratch>;

/// dots[i][j] = own token i . other token j
LOCKSTEP_INLINE void dot_products(const TileTeam& team, const HeadTile& own, const HeadTile& other,
                                  PerWorker<Square>& dots) {
  TileScratch& scratch = team.shared;
  for (int first = 0; first < own.head_size; first += TileScratch::depth) {
    team.step([&](int worker) {
      if (first == 0) dots[worker] = Square{};
      for (int token = worker / 8; token < tile; token += workers / 8) {
        for (int k = worker % 8; k < TileScratch::depth; k += 8) {
          scratch.left[k][token] = own.at(token, first + k);
          scratch.right[k][token] = other.at(token, first + k);
        }
      }
    });
    team.step([&](int worker) { scratch.multiply(worker, 0, dots[worker]); });
  }
}

/// A sum of heads for each token of a tile, in slabs of 64 columns.
template <int slabs>
struct HeadSums {
  PerWorker<Array<Square, slabs>> sums;

  LOCKSTEP_INLINE void clear(int worker) { sums[worker] = Array<Square, slabs>{}; }

  LOCKSTEP_INLINE void scale_row(int worker, int i, float factor) {
    LOCKSTEP_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      for (int j = 0; j < 4; ++j) sums[worker][slab][i][j] *= factor;
    }
  }

  /// Adds weights[i][j] times other token j to the sum of own token i.
  LOCKSTEP_INLINE void add(const TileTeam& team, PerWorker<Square>& weights,
                           const HeadTile& other) {
    TileScratch& scratch = team.shared;
    team.step([&](int worker) {
      for (int j = 0; j < 4; ++j) {
        Floats<4> column;
        for (int i = 0; i < 4; ++i) column[i] = weights[worker][i][j];
        pack_at<4>(&scratch.left[square_column(worker) + j][square_row(worker)]) = column;
      }
    });
    LOCKSTEP_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      for (int first = 0; first < tile; first += TileScratch::depth) {
        team.step([&](int worker) {
          for (int k = worker / tile; k < TileScratch::depth; k += workers / tile) {
            scratch.right[k][worker % tile] = other.at(first + k, slab * tile + worker % tile);
          }
        });
        team.step([&](int worker) { scratch.multiply(worker, first, sums[worker][slab]); });
      }
    }
  }

  LOCKSTEP_INLINE void store(int worker, const HeadTile& out) {
    LOCKSTEP_UNROLL
    for (int slab = 0; slab < slabs; ++slab) {
      LOCKSTEP_UNROLL
      for (int cell = 0; cell < 16; ++cell) {
        const int token = square_row(worker) + cell / 4;
        const int column = slab * tile + square_column(worker) + cell % 4;
        if (!out.has(token, column)) continue;
        out.matrix.store(out.first_token + token, out.first_column + column,
                         sums[worker][slab][cell / 4][cell % 4]);
      }
    }
  }
};

}  // namespace lockstep::gpu
