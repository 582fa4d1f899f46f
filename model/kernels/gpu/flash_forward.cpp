// Attention on tensor cores that never stores its scores. A block has a tile of queries of one
// head, and rescales their softmax as higher scores come.
#include <cfloat>

#include "model/kernels/gpu/flash_rows.hpp"

namespace lockstep::gpu {
namespace flash {
namespace {

/// Of a thread's two rows.
struct RunningSoftmax {
  Array<float, 2> highest{{-FLT_MAX, -FLT_MAX}};  ///< An exponent of 2.
  Array<float, 2> own_sum{};                      ///< Over this thread's columns.

  /// Turns dot products into weights, and brings the sums so far to the same scale.
  template <class Scores, class Sums>
  LOCKSTEP_ON_GPU void exponentiate(float factor, Scores& scores, Sums& sums) {
    Array<float, 2> top{{-INFINITY, -INFINITY}};
    scores.for_each([&](float score, int row, int) { top[row] = fmaxf(top[row], score); });
    Array<float, 2> shrink;
    LOCKSTEP_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float before = highest[row];
      highest[row] = fmaxf(before, highest_of_row(top[row]) * factor);
      shrink[row] = quick_exp2(before - highest[row]);
      own_sum[row] *= shrink[row];
    }
    sums.for_each([&](float& sum, int row, int) { sum *= shrink[row]; });
    scores.for_each([&](float& score, int row, int) {
      score = quick_exp2(fmaf(score, factor, -highest[row]));
      own_sum[row] += score;
    });
  }
};

template <class Warps>
struct FlashForward : Rows<Own::queries> {
  static constexpr int key_count = Warps::width <= 128 ? 64 : 32;
  using OwnTile = typename Warps::OwnTile;
  using KeyTile = Tile<key_count, Warps::width>;

  static constexpr int threads = block_threads;
  static constexpr int resident_blocks = Warps::width <= 64 ? 2 : 1;
  static constexpr int shared_bytes = OwnTile::bytes + 4 * KeyTile::bytes;

  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    const Place at = place<Warps::own_tokens>();
    if (at.first >= at.length) return;
    const int strip = strip_of<Warps>(at);
    const OwnTile own{shared};
    const auto keys = [&](int buffer) {
      return KeyTile{shared + OwnTile::bytes + buffer * KeyTile::bytes};
    };
    const auto values = [&](int buffer) { return keys(2 + buffer); };
    const auto fetch = [&](int key, int buffer) {
      keys(buffer).start_loading(heads(a.keys, at, at.key_head, key));
      values(buffer).start_loading(heads(a.values, at, at.key_head, key));
    };

    own.start_loading(heads(a.queries, at, at.head, at.first));
    fetch_first<key_count>(at, fetch);
    finish_copies();
    sync_block();
    // Narrow heads leave their registers to a second block, and wide ones have none to spare.
    const typename Warps::template OwnStrip<Warps::width == 128> queries(own);
    typename Warps::Sums output{};
    RunningSoftmax softmax;
    for_each_other<Warps, key_count>(at, fetch, [&](int key, int buffer) {
      Strip<key_count> scores = queries.dots(keys(buffer));
      cap<Warps>(scores);
      hide(at, strip, key, scores);
      softmax.exponentiate(score_factor, scores, output);
      drop(at, strip, key, scores);
      Warps::add_weighted(scores, values(buffer), output);
    });

    Array<float, 2> factors;
    LOCKSTEP_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float sum = sum_of_row(softmax.own_sum[row]);
      factors[row] = quick_reciprocal(sum);
      const int query = strip + lane_row() + 8 * row;
      if (query < at.length && lane_column() == 0 && Warps::first_column() == 0) {
        a.log_sums.floats(at.head)[at.row_start + query] =
            fmaf(softmax.highest[row], 1 / log2_e, logf(sum));
      }
    }
    Warps::store(output, factors, own, heads(a.output, at, at.head, at.first));
  }
};

}  // namespace
}  // namespace flash

void flash_attention(const ExecSpace& space, const Attention& attention, const RowRange& range) {
  const Attention& a = attention;
  const bool has_chunks = has_packs(flash::chunk_elements, {a.queries, a.keys, a.values, a.output});
  flash::launch<flash::FlashForward>(space, flash::Rows<flash::Own::queries>(a, range, has_chunks));
}

}  // namespace lockstep::gpu
