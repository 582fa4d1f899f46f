// Attention that never stores its scores. Tiles are cut from the micro-batch's tokens as they lie,
// and a mask keeps the rows apart. Each result has one owner, so nothing is added atomically.
#include <cfloat>

#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/tile_products.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::gpu {
namespace {

LOCKSTEP_INLINE Sloped quickly_capped(float score, float cap) {
  if (cap == 0) return {score, 1};
  const float y = quick_tanh(score * quick_reciprocal(cap));
  return {cap * y, 1 - y * y};
}

/// The tokens that a token attends to, or that attend to it.
struct Reach {
  std::int32_t first, last;
  std::int32_t row_start;

  LOCKSTEP_INLINE bool has(Index token) const { return first <= token && token <= last; }
};

/// What a team writes: columns of one head of a tile.
struct Share {
  Index head, first, first_column;
};

struct Tiles {
  /// Sums for more columns would not fit the registers, so several teams share a wider head.
  static constexpr Index most_columns = Index{2} * tile;

  Attention a;

  LOCKSTEP_INLINE Index tokens() const { return a.queries.rows; }
  LOCKSTEP_INLINE Index count() const { return ceil_div(tokens(), tile); }

  LOCKSTEP_INLINE Index teams_per_tile() const { return ceil_div(a.head_size, most_columns); }

  LOCKSTEP_INLINE Share share_of(Index team) const {
    const Index number = team / teams_per_tile();
    return {number / count(), number % count() * tile, team % teams_per_tile() * most_columns};
  }

  LOCKSTEP_INLINE HeadTile of(const Matrix& matrix, Index first_token, Index head,
                              Index first_column = 0) const {
    return {matrix, first_token, head * a.head_size + first_column, a.head_size - first_column};
  }

  LOCKSTEP_INLINE Index last_of_tile(Index first) const {
    return (first + tile < tokens() ? first + tile : tokens()) - 1;
  }

  /// Both are empty past the last token, and neither end falls as the token rises.
  LOCKSTEP_INLINE Reach keys_of(Index query) const {
    if (query >= tokens()) return {0, -1, 0};
    const std::int32_t* row = a.row_starts + portable::row_of(a.row_starts, a.rows, query);
    return {static_cast<std::int32_t>(*row + a.mask.first_key(query - *row)),
            static_cast<std::int32_t>(*row + a.mask.last_key(query - *row, row[1] - *row)), *row};
  }
  LOCKSTEP_INLINE Reach queries_of(Index key) const {
    if (key >= tokens()) return {0, -1, 0};
    const std::int32_t* row = a.row_starts + portable::row_of(a.row_starts, a.rows, key);
    return {static_cast<std::int32_t>(*row + a.mask.first_query(key - *row)),
            static_cast<std::int32_t>(*row + a.mask.last_query(key - *row, row[1] - *row)), *row};
  }

  /// These two are for a query and a key of one row.
  LOCKSTEP_INLINE bool skips(const Reach& row, Index head, Index query, Index key) const {
    return a.mask.skips(head, query - row.row_start, key - row.row_start);
  }
  LOCKSTEP_INLINE float kept(const Reach& row, Index head, Index query, Index key) const {
    return a.dropout.is_on() ? a.dropout.mask(query, head).factor(key - row.row_start) : 1.0F;
  }
};

/// A team to a tile of queries of one head. The softmax is rescaled as higher scores come.
template <int slabs>
struct Forward : Tiles {
  using Shared = TileScratch;
  struct Softmax {
    Reach keys;
    float highest;
    float own_sum;  ///< Over this worker's columns.
  };
  using Rows = Array<Softmax, 4>;

  LOCKSTEP_INLINE void apply_mask(Shared& shared, int worker, const Share& share, Index first_key,
                                  const Rows& rows, Square& scores) const {
    LOCKSTEP_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Index query = share.first + square_row(worker) + i;
      float highest = -FLT_MAX;
      LOCKSTEP_UNROLL
      for (int j = 0; j < 4; ++j) {
        const Index key = first_key + square_column(worker) + j;
        const bool seen = rows[i].keys.has(key) && !skips(rows[i].keys, share.head, query, key);
        scores[i][j] =
            seen ? quickly_capped(scores[i][j] * a.scale(), a.score_cap).value : -INFINITY;
        highest = fmaxf(highest, scores[i][j]);
      }
      shared.along_row[square_row(worker) + i][worker % grid_side] = highest;
    }
  }

  LOCKSTEP_INLINE static void exponentiate(const Shared& shared, int worker, Rows& rows,
                                           Square& scores, HeadSums<slabs>& output) {
    LOCKSTEP_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Floats<grid_side> others = shared.along_row[square_row(worker) + i];
      float highest = rows[i].highest;
      for (int other = 0; other < grid_side; ++other) highest = fmaxf(highest, others[other]);
      const float shrink = quick_exp(rows[i].highest - highest);
      output.scale_row(worker, i, shrink);
      rows[i].highest = highest;
      rows[i].own_sum *= shrink;
      for (int j = 0; j < 4; ++j) {
        scores[i][j] = quick_exp(scores[i][j] - highest);
        rows[i].own_sum += scores[i][j];
      }
    }
  }

  LOCKSTEP_INLINE void drop(int worker, const Share& share, Index first_key, const Rows& rows,
                            Square& weights) const {
    LOCKSTEP_UNROLL
    for (int cell = 0; cell < 16; ++cell) {
      const Index query = share.first + square_row(worker) + cell / 4;
      if (query >= tokens()) continue;
      weights[cell / 4][cell % 4] *= kept(rows[cell / 4].keys, share.head, query,
                                          first_key + square_column(worker) + cell % 4);
    }
  }

  LOCKSTEP_INLINE void operator()(const TileTeam& team) const {
    Shared& shared = team.shared;
    const Share share = share_of(team.number());
    const Index head = share.head;
    const Index key_head = head / a.heads_per_key();
    const Index first = share.first;
    PerWorker<Rows> rows;
    PerWorker<Square> scores;
    HeadSums<slabs> output;
    team.step([&](int worker) {
      output.clear(worker);
      LOCKSTEP_UNROLL
      for (int i = 0; i < 4; ++i) {
        rows[worker][i] = {keys_of(first + square_row(worker) + i), -FLT_MAX, 0};
      }
    });
    const Index last_key = keys_of(last_of_tile(first)).last;
    for (Index key = Index{keys_of(first).first} / tile * tile; key <= last_key; key += tile) {
      dot_products(team, of(a.queries, first, head), of(a.keys, key, key_head), scores);
      team.step([&](int worker) {
        apply_mask(shared, worker, share, key, rows[worker], scores[worker]);
      });
      team.step([&](int worker) {
        exponentiate(shared, worker, rows[worker], scores[worker], output);
        if (a.dropout.is_on()) drop(worker, share, key, rows[worker], scores[worker]);
      });
      output.add(team, scores, of(a.values, key, key_head, share.first_column));
    }
    team.step([&](int worker) {
      for (int i = 0; i < 4; ++i) {
        shared.along_row[square_row(worker) + i][worker % grid_side] = rows[worker][i].own_sum;
      }
    });
    team.step([&](int worker) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = square_row(worker) + i;
        float sum = 0;
        for (int other = 0; other < grid_side; ++other) sum += shared.along_row[row][other];
        output.scale_row(worker, i, 1.0F / sum);
        if (worker % grid_side == 0 && share.first_column == 0 && first + row < tokens()) {
          a.log_sums.floats(head)[first + row] = rows[worker][i].highest + logf(sum);
        }
      }
      output.store(worker, of(a.output, first, head, share.first_column));
    });
  }
};

/// Each head's output times its gradient, which every score's gradient is taken relative to.
struct OutputDots {
  Attention a;
  AttentionGradients d;

  template <int width>
  LOCKSTEP_INLINE void run(Index token, Index head) const {
    float dot = 0;
    for (Index i = head * a.head_size; i < (head + 1) * a.head_size; ++i) {
      dot += a.output.load(token, i) * d.output.load(token, i);
    }
    d.scratch.floats(token)[head] = dot;
  }
};

struct GradientTiles : Tiles {
  using Shared = TileScratch;
  AttentionGradients d;

  /// Turns a score into the weight of its value, and that weight's gradient into the score's.
  LOCKSTEP_INLINE void differentiate(bool is_in_reach, const Reach& row, Index head, Index query,
                                     Index key, float& score, float& gradient) const {
    if (!is_in_reach || skips(row, head, query, key)) {
      score = gradient = 0;
      return;
    }
    const Sloped capped = quickly_capped(score * a.scale(), a.score_cap);
    const float probability = quick_exp(capped.value - a.log_sums.floats(head)[query]);
    const float factor = kept(row, head, query, key);
    score = probability * factor;
    gradient = probability * (gradient * factor - d.scratch.floats(query)[head]) *
               (a.scale() * capped.slope);
  }
};

/// A team to a tile of queries of one head.
template <int slabs>
struct QueryGradients : GradientTiles {
  LOCKSTEP_INLINE void operator()(const TileTeam& team) const {
    const Share share = share_of(team.number());
    const Index head = share.head;
    const Index key_head = head / a.heads_per_key();
    const Index first = share.first;
    PerWorker<Array<Reach, 4>> keys;
    PerWorker<Square> scores;
    PerWorker<Square> gradients;
    HeadSums<slabs> sums;
    team.step([&](int worker) {
      sums.clear(worker);
      LOCKSTEP_UNROLL
      for (int i = 0; i < 4; ++i) keys[worker][i] = keys_of(first + square_row(worker) + i);
    });
    const Index last_key = keys_of(last_of_tile(first)).last;
    for (Index key = Index{keys_of(first).first} / tile * tile; key <= last_key; key += tile) {
      dot_products(team, of(a.queries, first, head), of(a.keys, key, key_head), scores);
      dot_products(team, of(d.output, first, head), of(a.values, key, key_head), gradients);
      team.step([&](int worker) {
        LOCKSTEP_UNROLL
        for (int cell = 0; cell < 16; ++cell) {
          const int i = cell / 4;
          const int j = cell % 4;
          const Index other = key + square_column(worker) + j;
          differentiate(keys[worker][i].has(other), keys[worker][i], head,
                        first + square_row(worker) + i, other, scores[worker][i][j],
                        gradients[worker][i][j]);
        }
      });
      sums.add(team, gradients, of(a.keys, key, key_head, share.first_column));
    }
    team.step(
        [&](int worker) { sums.store(worker, of(d.queries, first, head, share.first_column)); });
  }
};

/// A team to a tile of keys and values of one head, for all query heads that share it.
template <int slabs>
struct KeyGradients : GradientTiles {
  LOCKSTEP_INLINE void operator()(const TileTeam& team) const {
    const Share share = share_of(team.number());
    const Index key_head = share.head;
    const Index first = share.first;
    const Index first_query = Index{queries_of(first).first} / tile * tile;
    const Index last_query = queries_of(last_of_tile(first)).last;
    PerWorker<Array<Reach, 4>> queries;
    PerWorker<Square> scores;
    PerWorker<Square> gradients;
    HeadSums<slabs> key_sums;
    HeadSums<slabs> value_sums;
    team.step([&](int worker) {
      key_sums.clear(worker);
      value_sums.clear(worker);
      LOCKSTEP_UNROLL
      for (int i = 0; i < 4; ++i) queries[worker][i] = queries_of(first + square_row(worker) + i);
    });
    const Index group = a.heads_per_key();
    for (Index head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (Index query = first_query; query <= last_query; query += tile) {
        dot_products(team, of(a.keys, first, key_head), of(a.queries, query, head), scores);
        dot_products(team, of(a.values, first, key_head), of(d.output, query, head), gradients);
        team.step([&](int worker) {
          LOCKSTEP_UNROLL
          for (int cell = 0; cell < 16; ++cell) {
            const int i = cell / 4;
            const int j = cell % 4;
            const Index other = query + square_column(worker) + j;
            differentiate(queries[worker][i].has(other), queries[worker][i], head, other,
                          first + square_row(worker) + i, scores[worker][i][j],
                          gradients[worker][i][j]);
          }
        });
        value_sums.add(team, scores, of(d.output, query, head, share.first_column));
        key_sums.add(team, gradients, of(a.queries, query, head, share.first_column));
      }
    }
    team.step([&](int worker) {
      key_sums.store(worker, of(d.keys, first, key_head, share.first_column));
      value_sums.store(worker, of(d.values, first, key_head, share.first_column));
    });
  }
};

/// Runs the narrowest kernel that holds a head, for every tile of `heads` heads.
template <template <int> class Kernel, class Base>
void for_each_tile(const ExecSpace& space, const char* label, Index heads, const Base& tiles) {
  const Index teams = heads * tiles.count() * tiles.teams_per_tile();
  tiles.a.head_size <= tile ? for_each_team<1>(space, label, teams, Kernel<1>{tiles})
                            : for_each_team<1>(space, label, teams, Kernel<2>{tiles});
}

}  // namespace

void tiled_attention(const ExecSpace& space, const Attention& attention) {
  for_each_tile<Forward>(space, "attention", attention.heads(), Tiles{attention});
}

void tiled_attention_backward(const ExecSpace& space, const Attention& attention,
                              const AttentionGradients& gradients) {
  const GradientTiles tiles{{attention}, gradients};
  const Index heads = attention.heads();
  for_each_pack<1>(space, "attention_backward.dots", tiles.tokens(), heads,
                   OutputDots{attention, gradients});
  for_each_tile<QueryGradients>(space, "attention_backward.queries", heads, tiles);
  for_each_tile<KeyGradients>(space, "attention_backward.keys", heads / attention.heads_per_key(),
                              tiles);
}

}  // namespace lockstep::gpu
