// The gradients of flash attention. One kernel owns queries and another owns keys, and each
// computes the scores again. That takes seven products in place of five, but no sum has two owners,
// so the bits repeat, and the workspace is linear in the tokens.
#include "model/kernels/gpu/attention_workspace.hpp"
#include "model/kernels/gpu/flash_rows.hpp"

namespace lockstep::gpu {
namespace flash {
namespace {

template <Own own>
struct GradientRows : Rows<own> {
  AttentionGradients d;
};

/// The shared memory of both kernels: two own tiles, and two buffers of two other tiles.
template <class Warps>
struct GradientMemory {
  static constexpr int other_count = 4096 / Warps::width;
  using OwnTile = typename Warps::OwnTile;
  using OtherTile = Tile<other_count, Warps::width>;
  static constexpr int bytes = 2 * OwnTile::bytes + 4 * OtherTile::bytes;

  unsigned char* shared;

  LOCKSTEP_ON_GPU OwnTile own(int which) const { return {shared + which * OwnTile::bytes}; }
  LOCKSTEP_ON_GPU OtherTile other(int which, int buffer) const {
    return {shared + 2 * OwnTile::bytes + (2 * which + buffer) * OtherTile::bytes};
  }
};

/// A block to a tile of queries of one head. It also leaves each output's dot product with its
/// gradient in `d.scratch`; every score's gradient is taken relative to that.
template <class Warps>
struct FlashQueryGradients : GradientRows<Own::queries> {
  using Memory = GradientMemory<Warps>;
  static constexpr int key_count = Memory::other_count;
  using Scores = Strip<key_count>;
  static constexpr int threads = block_threads;
  static constexpr int resident_blocks = 1;
  static constexpr int shared_bytes = Memory::bytes;

  LOCKSTEP_ON_GPU float output_dot(const Place& at, int query) const {
    const Heads output = heads(a.output, at, at.head, 0);
    float dot = 0;
    const auto add = [&](auto width) {
      constexpr int count = decltype(width)::value;
      for (int i = lane() % 4 * count; output.has(query, i); i += 4 * count) {
        const Index column = at.head * a.head_size + i;
        const Floats<count> x = load<count>(a.output, at.row_start + query, column);
        const Floats<count> y = load<count>(d.output, at.row_start + query, column);
        for (int k = 0; k < count; ++k) dot = fmaf(x[k], y[k], dot);
      }
    };
    output.has_chunks ? add(std::integral_constant<int, chunk_elements>{})
                      : add(std::integral_constant<int, 1>{});
    return sum_of_row(dot);
  }

  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    const Place at = place<Warps::own_tokens>();
    if (at.first >= at.length) return;
    const int strip = strip_of<Warps>(at);
    const Memory memory{shared};
    const auto fetch = [&](int key, int buffer) {
      memory.other(0, buffer).start_loading(heads(a.keys, at, at.key_head, key));
      memory.other(1, buffer).start_loading(heads(a.values, at, at.key_head, key));
    };

    memory.own(0).start_loading(heads(a.queries, at, at.head, at.first));
    memory.own(1).start_loading(heads(d.output, at, at.head, at.first));
    fetch_first<key_count>(at, fetch);
    Array<float, 2> log_sums{};
    Array<float, 2> output_dots;
    LOCKSTEP_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int query = strip + lane_row() + 8 * row;
      output_dots[row] = output_dot(at, query);
      if (query >= at.length) continue;
      log_sums[row] = a.log_sums.floats(at.head)[at.row_start + query] * log2_e;
      if (lane_column() == 0 && Warps::first_column() == 0) {
        d.scratch.floats(at.row_start + query)[at.head] = output_dots[row];
      }
    }
    finish_copies();
    sync_block();

    using OwnStrip = typename Warps::template OwnStrip<Warps::width <= 128>;
    const OwnStrip queries(memory.own(0));
    const OwnStrip d_output(memory.own(1));
    typename Warps::Sums sums{};
    for_each_other<Warps, key_count>(at, fetch, [&](int key, int buffer) {
      Scores scores = queries.dots(memory.other(0, buffer));
      Scores d_weights = d_output.dots(memory.other(1, buffer));
      cap<Warps>(scores);
      hide(at, strip, key, scores);
      drop(at, strip, key, d_weights);
      LOCKSTEP_UNROLL
      for (int i = 0; i < Scores::cells; ++i) {
        float& score = scores.cell(i);
        const int row = Scores::row_of(i);
        score = quick_exp2(fmaf(score, score_factor, -log_sums[row])) *
                ((d_weights.cell(i) - output_dots[row]) * cap_slope(score));
      }
      Warps::add_weighted(scores, memory.other(0, buffer), sums);
    });
    const float scale = score_factor * (1 / log2_e);
    Warps::store(sums, {{scale, scale}}, memory.own(0), heads(d.queries, at, at.head, at.first));
  }
};

/// A block to a tile of keys and values, for one of the query heads that share them. So `d.keys`
/// and `d.values` have a head for each query head.
template <class Warps>
struct FlashKeyGradients : GradientRows<Own::keys> {
  using Memory = GradientMemory<Warps>;
  static constexpr int query_count = Memory::other_count;
  using Scores = Strip<query_count>;
  struct OfQueries {
    Array<float, query_count> log_sums, output_dots;
    Array<DropoutMask, query_count> masks;
  };
  static constexpr int threads = block_threads;
  static constexpr int resident_blocks = 1;
  static constexpr int shared_bytes = Memory::bytes + 2 * sizeof(OfQueries);

  LOCKSTEP_ON_GPU void start_loading(const Place& at, int first_query, OfQueries& figures) const {
    const int i = thread_number();
    if (i >= query_count) return;
    const bool exists = first_query + i < at.length;
    const int token = at.row_start + (exists ? first_query + i : 0);
    start_copy<4>(&figures.log_sums[i], a.log_sums.floats(at.head) + token, exists);
    start_copy<4>(&figures.output_dots[i], d.scratch.floats(token) + at.head, exists);
    if (a.dropout.is_on()) figures.masks[i] = dropout_of(at, first_query + i);
  }

  /// Turns scores into the weights of their values, and those weights' gradients into the scores'.
  template <bool drops>
  LOCKSTEP_ON_GPU void differentiate(const OfQueries& figures, int strip, Scores& scores,
                                     Scores& gradients) const {
    const int first_key = strip + lane_row();
    const int first_query = lane_column();
    LOCKSTEP_UNROLL
    for (int i = 0; i < Scores::cells; ++i) {
      const int query = first_query + Scores::column_of(i);
      float& score = scores.cell(i);
      float& gradient = gradients.cell(i);
      const float probability =
          quick_exp2(fmaf(score, score_factor, -(figures.log_sums[query] * log2_e)));
      const float kept =
          drops ? DropoutMask(figures.masks[query]).factor(first_key + 8 * Scores::row_of(i))
                : 1.0F;
      gradient = probability * ((gradient * kept - figures.output_dots[query]) * cap_slope(score));
      score = probability * kept;
    }
  }

  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    const Place at = place<Warps::own_tokens>();
    if (at.first >= at.length) return;
    const int strip = strip_of<Warps>(at);
    const Memory memory{shared};
    auto* figures = reinterpret_cast<OfQueries*>(shared + Memory::bytes);
    const auto fetch = [&](int query, int buffer) {
      memory.other(0, buffer).start_loading(heads(a.queries, at, at.head, query));
      memory.other(1, buffer).start_loading(heads(d.output, at, at.head, query));
      start_loading(at, query, figures[buffer]);
    };

    memory.own(0).start_loading(heads(a.keys, at, at.key_head, at.first));
    memory.own(1).start_loading(heads(a.values, at, at.key_head, at.first));
    fetch_first<query_count>(at, fetch);
    finish_copies();
    sync_block();

    using OwnStrip = typename Warps::template OwnStrip<Warps::width <= 64>;
    const OwnStrip keys(memory.own(0));
    const OwnStrip values(memory.own(1));
    typename Warps::Sums key_sums{};
    typename Warps::Sums value_sums{};
    for_each_other<Warps, query_count>(at, fetch, [&](int query, int buffer) {
      Scores scores = keys.dots(memory.other(0, buffer));
      Scores gradients = values.dots(memory.other(1, buffer));
      cap<Warps>(scores);
      hide(at, strip, query, scores);
      a.dropout.is_on() ? differentiate<true>(figures[buffer], strip, scores, gradients)
                        : differentiate<false>(figures[buffer], strip, scores, gradients);
      Warps::add_weighted(scores, memory.other(1, buffer), value_sums);
      Warps::add_weighted(gradients, memory.other(0, buffer), key_sums);
    });
    const float scale = score_factor * (1 / log2_e);
    Warps::store(key_sums, {{scale, scale}}, memory.own(0), heads(d.keys, at, at.head, at.first));
    Warps::store(value_sums, {{1, 1}}, memory.own(1), heads(d.values, at, at.head, at.first));
  }
};

/// Adds up, in order, what the query heads of each group gave their key and value.
struct SumGroups {
  GradientsByHead parts;
  Matrix keys, values;
  Index first_token;
  std::uint32_t head_size, heads_per_key;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const auto narrow_column = static_cast<std::uint32_t>(column);
    const Index first = narrow_column / head_size * head_size * (heads_per_key - 1) + narrow_column;
    Floats<width> key{};
    Floats<width> value{};
    for (Index member = 0; member < heads_per_key; ++member) {
      const Floats<width> x =
          load<width>(parts.keys, first_token + row, first + member * head_size);
      const Floats<width> y =
          load<width>(parts.values, first_token + row, first + member * head_size);
      for (int i = 0; i < width; ++i) key[i] += x[i];
      for (int i = 0; i < width; ++i) value[i] += y[i];
    }
    store(keys, first_token + row, column, key);
    store(values, first_token + row, column, value);
  }
};

}  // namespace
}  // namespace flash

void flash_attention_backward(const ExecSpace& space, const Attention& attention,
                              const AttentionGradients& gradients, const RowRange& range) {
  const Attention& a = attention;
  const AttentionGradients& d = gradients;
  using flash::Own;
  const bool has_chunks = has_packs(flash::chunk_elements, {a.queries, a.keys, a.values, a.output,
                                                            d.queries, d.keys, d.values, d.output});
  flash::launch<flash::FlashQueryGradients>(
      space, flash::GradientRows<Own::queries>{{a, range, has_chunks}, d});

  Carver memory = a.workspace;
  const bool has_groups = a.heads_per_key() > 1;
  const GradientsByHead parts =
      has_groups
          ? GradientsByHead::carve(memory, a.queries.dtype, a.queries.rows, a.queries.columns)
          : GradientsByHead{d.keys, d.values};
  const AttentionGradients by_head{d.output, d.queries, parts.keys, parts.values, d.scratch};
  flash::launch<flash::FlashKeyGradients>(
      space, flash::GradientRows<Own::keys>{{a, range, has_chunks}, by_head});
  if (!has_groups) return;
  for_each_pack<flash::chunk_elements>(
      space, "attention_backward.groups", range.tokens, d.keys.columns,
      has_chunks && a.head_size % flash::chunk_elements == 0,
      flash::SumGroups{parts, d.keys, d.values, range.first_token,
                       static_cast<std::uint32_t>(a.head_size),
                       static_cast<std::uint32_t>(a.heads_per_key())});
}

}  // namespace lockstep::gpu
