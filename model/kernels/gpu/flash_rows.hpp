#pragma once

// Which tokens a block of flash attention owns, and which others they meet. Tiles are cut from the
// start of each row, so a row's results do not depend on its neighbours.

#include "model/kernels/gpu/flash_tiles.hpp"
#include "model/kernels/gpu/gpu.hpp"

namespace lockstep::gpu::flash {

inline constexpr float log2_e = 1.44269504F;

/// What a block's own tokens are.
enum class Own { queries, keys };

/// A block's work. Positions count from the start of its row.
struct Place {
  int head, key_head;
  int row_start, length;
  int first;  ///< The first own position. If it is past the row's end, there is no work.
};

template <Own own>
class Rows {
 public:
  Rows(const Attention& attention, const RowRange& range, bool has_chunks)
      : a(attention),
        score_factor(attention.scale() * log2_e),
        row_starts_(attention.row_starts + range.first_row),
        rows_(static_cast<int>(range.rows)),
        tokens_(static_cast<int>(range.tokens)),
        heads_(static_cast<int>(attention.heads())),
        heads_per_key_(static_cast<int>(attention.heads_per_key())),
        has_chunks_(has_chunks && attention.head_size % chunk_elements == 0),
        capped_dot_(attention.score_cap / attention.scale()),
        per_capped_dot_(attention.score_cap > 0 ? 1 / capped_dot_ : 0) {
    constexpr int any = 1 << 30;
    const int earlier = a.mask.window > 0 ? std::min(a.mask.window - 1, any) : any;
    const int later = a.mask.is_causal ? 0 : any;
    before_ = own == Own::queries ? earlier : later;
    after_ = own == Own::queries ? later : earlier;
  }

  /// Row r has the tiles from number r + start / own_tokens on. That wastes at most one for each
  /// row, and needs no table.
  LOCKSTEP_INLINE int tiles(int own_tokens) const { return tokens_ / own_tokens + rows_; }
  Index blocks(int own_tokens) const { return Index{tiles(own_tokens)} * heads_; }

  template <int own_tokens>
  LOCKSTEP_ON_GPU Place place() const {
    // The tiles with most to do start first: late queries, and early keys.
    const int turn = block_number() / heads_;
    const int number = own == Own::queries ? tiles(own_tokens) - 1 - turn : turn;
    const auto tiles_before = [&](int row) {
      return row + (row_starts_[row] - row_starts_[0]) / own_tokens;
    };
    int row = 0;
    for (int end = rows_; end - row > 1;) {
      const int middle = (row + end) / 2;
      if (tiles_before(middle) <= number) {
        row = middle;
      } else {
        end = middle;
      }
    }
    const int head = block_number() % heads_;
    return {head, head / heads_per_key_, row_starts_[row], row_starts_[row + 1] - row_starts_[row],
            (number - tiles_before(row)) * own_tokens};
  }

  LOCKSTEP_ON_GPU Heads heads(const Matrix& matrix, const Place& place, int head,
                              int position) const {
    return {static_cast<std::uint16_t*>(matrix.data) +
                (place.row_start + position) * matrix.stride + head * a.head_size,
            matrix.stride, place.length - position, static_cast<int>(a.head_size), has_chunks_};
  }

  /// Has `fetch(position, buffer)` start on the first tile of `count` others that the block meets.
  template <int count, class Fetch>
  LOCKSTEP_ON_GPU void fetch_first(const Place& place, const Fetch& fetch) const {
    fetch(first_tile<count>(place) * count, first_tile<count>(place) % 2);
  }

  /// Calls `use(position, buffer)` on the warps whose strip sees any of such a tile, while the next
  /// is fetched into the other buffer. The first must have arrived.
  template <class Warps, int count, class Fetch, class Use>
  LOCKSTEP_ON_GPU void for_each_other(const Place& place, const Fetch& fetch,
                                      const Use& use) const {
    const int end = lower(place.length, place.first + Warps::own_tokens + after_);
    LOCKSTEP_NO_UNROLL
    for (int other = first_tile<count>(place) * count; other < end; other += count) {
      const int buffer = (other & count) == 0 ? 0 : 1;
      if (other + count < end) fetch(other + count, 1 - buffer);
      if (sees_any(place, strip_of<Warps>(place), other, count)) use(other, buffer);
      finish_copies();
      sync_block();
    }
  }

  /// The first position of the warp's strip.
  template <class Warps>
  LOCKSTEP_ON_GPU static int strip_of(const Place& place) {
    return place.first + Warps::first_token();
  }

  /// Caps dot products, as if they were scores. It comes before `hide`. The narrowest kernels have
  /// no registers for it.
  template <class Warps, int count>
  LOCKSTEP_ON_GPU void cap(Strip<count>& scores) const {
    if (Warps::width == 64 || capped_dot_ == 0) return;
    scores.for_each(
        [&](float& score, int, int) { score = capped_dot_ * quick_tanh(score * per_capped_dot_); });
  }

  /// Of a dot product that has been capped. It is 1 without a cap, and 0 for a hidden one.
  LOCKSTEP_ON_GPU float cap_slope(float capped) const {
    const float y = capped * per_capped_dot_;
    return fmaxf(1 - y * y, 0.0F);
  }

  /// Sets the scores that the mask or the row's end hides to minus infinity.
  template <int count>
  LOCKSTEP_ON_GPU void hide(const Place& place, int strip, int other, Strip<count>& scores) const {
    const bool is_inside = other >= strip + strip_tokens - 1 - before_ &&
                           other + count - 1 <= lower(place.length - 1, strip + after_);
    if (is_inside && !cuts_tiles()) return;
    const int first_row = strip + lane_row();
    const int first_column = other + lane_column();
    scores.for_each([&](float& score, int row, int column) {
      const int position = first_row + 8 * row;
      if (column < position - before_ - first_column ||
          column > lower(place.length - 1, position + after_) - first_column) {
        score = -INFINITY;
      }
    });
    if (!cuts_tiles()) return;
    std::uint32_t skipped = 0;
    LOCKSTEP_NO_UNROLL
    for (int i = 0; i < Strip<count>::cells; ++i) {
      const bool is_skipped = skips(place, first_row + 8 * Strip<count>::row_of(i),
                                    first_column + Strip<count>::column_of(i));
      skipped |= (is_skipped ? 1U : 0U) << i;
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < Strip<count>::cells; ++i) {
      if ((skipped >> i & 1U) != 0) scores.cell(i) = -INFINITY;
    }
  }

  /// Of a query, or of the row's last if it is past the end.
  LOCKSTEP_ON_GPU DropoutMask dropout_of(const Place& place, int query) const {
    return a.dropout.mask(place.row_start + lower(query, place.length - 1), place.head);
  }

  /// Applies dropout to a strip of queries.
  template <int count>
  LOCKSTEP_ON_GPU void drop(const Place& place, int strip, int key, Strip<count>& values) const {
    if (!a.dropout.is_on()) return;
    const Array<DropoutMask, 2> masks{
        {dropout_of(place, strip + lane_row()), dropout_of(place, strip + lane_row() + 8)}};
    const int first_column = key + lane_column();
    values.for_each([&](float& value, int row, int column) {
      value *= masks[row].factor(first_column + column);
    });
  }

  Attention a;
  float score_factor;  ///< From a dot product to an exponent of 2.

 private:
  LOCKSTEP_ON_GPU static int lower(int first, int second) {
    return first < second ? first : second;
  }

  template <int count>
  LOCKSTEP_ON_GPU int first_tile(const Place& place) const {
    return place.first > before_ ? (place.first - before_) / count : 0;
  }

  /// Whether the blocks of a sparse mask can end inside a tile.
  LOCKSTEP_ON_GPU bool cuts_tiles() const { return a.mask.block % 64 != 0; }

  LOCKSTEP_ON_GPU bool skips(const Place& place, int position, int other) const {
    return own == Own::queries ? a.mask.skips(place.head, position, other)
                               : a.mask.skips(place.head, other, position);
  }

  LOCKSTEP_ON_GPU bool sees_any(const Place& place, int strip, int other, int count) const {
    return strip < place.length && other <= strip + strip_tokens - 1 + after_ &&
           other + count - 1 >= strip - before_ && (cuts_tiles() || !skips(place, strip, other));
  }

  const std::int32_t* row_starts_;
  int rows_, tokens_;
  int heads_, heads_per_key_;
  bool has_chunks_;
  float capped_dot_, per_capped_dot_;
  /// An own token meets the others from this many positions before it to this many after it.
  int before_ = 0, after_ = 0;
};

/// Runs the narrowest kernel that holds a head.
template <template <class> class Kernel, class Base>
void launch(const ExecSpace& space, const Base& base) {
  const auto with = [&](auto warps) {
    using Chosen = decltype(warps);
    for_each_block(space, base.blocks(Chosen::own_tokens), Kernel<Chosen>{base});
  };
  const auto in = [&](auto type) {
    static_assert(widest_flash_head == 256);
    if (base.a.head_size <= 64 && base.a.score_cap == 0)
      return with(Warps<decltype(type)::value, 64>{});
    if (base.a.head_size <= 128) return with(Warps<decltype(type)::value, 128>{});
    with(Warps<decltype(type)::value, 256>{});
  };
  if (base.a.queries.dtype == DType::bf16) return in(std::integral_constant<DType, DType::bf16>{});
  in(std::integral_constant<DType, DType::fp16>{});
}

}  // namespace lockstep::gpu::flash
