// The gradients of the chunked delta rule's queries, keys and gates. A block takes a chunk of a key
// head, and its value heads one after another.
#include "model/kernels/gpu/delta_gate_sums.hpp"

namespace lockstep::gpu::delta {
namespace {

constexpr int gradient_threads = 32 * strips * sharers;

struct GradientTiles {
  using Wide = WideTile<gradient_threads>;
  using Square = SquareTile<gradient_threads>;
  static constexpr int bytes =
      4 * Wide::bytes + 4 * Square::bytes + fade_bytes + chunk_tokens * sizeof(DeltaGates);

  Wide queries, keys, state, d_state;
  Square links, errors, d_output, d_values;
  Fade* fades;
  DeltaGates* gates;

  LOCKSTEP_ON_GPU explicit GradientTiles(unsigned char* data)
      : queries{data},
        keys{queries.data + Wide::bytes},
        state{keys.data + Wide::bytes},
        d_state{state.data + Wide::bytes},
        links{d_state.data + Wide::bytes},
        errors{links.data + Square::bytes},
        d_output{errors.data + Square::bytes},
        d_values{d_output.data + Square::bytes},
        fades(reinterpret_cast<Fade*>(d_values.data + Square::bytes)),
        gates(reinterpret_cast<DeltaGates*>(fades + chunk_tokens)) {}

  // After a head's last slice, these take the place of tiles that are spent.
  LOCKSTEP_ON_GPU const Square& d_query_dots() const { return d_output; }
  LOCKSTEP_ON_GPU const Square& d_key_dots() const { return d_values; }
  LOCKSTEP_ON_GPU GateSums& gate_sums() const { return *reinterpret_cast<GateSums*>(state.data); }
};

struct KeyHeadSums {
  Strip<own_columns> d_queries{}, d_keys{};
};

/// A thread's sums over the slices of a value head.
struct ValueHeadSums {
  /// The gradients of the output and of the values, times the transpose of the errors.
  Strip<own_partners> of_output{}, of_values{};
  OwnEffects effects;
};

struct FinishGradients : ChunkedRule {
  static constexpr int threads = gradient_threads;
  static constexpr int resident_blocks = 1;
  static constexpr int shared_bytes = GradientTiles::bytes;

  LOCKSTEP_ON_GPU void load_slice(const GradientTiles& tiles, const Chunk& chunk, int head,
                                  int slice) const {
    if (slice == 0) {
      tiles.links.start_loading(links_of(chunk, head));
      start_loading_fades(chunk, head, tiles.fades);
    }
    state_before(chunk, head).start_loading(slice, tiles.state, links);
    state_gradient_after(chunk, head).start_loading(slice, tiles.d_state, links);
    tiles.errors.start_loading(head_of(a.values, chunk, head, slice * slice_size));
    tiles.d_output.start_loading(head_of(d.output, chunk, head, slice * slice_size));
    tiles.d_values.start_loading(head_of(d.values, chunk, head, slice * slice_size));
    if (const int token = thread_number_again(); slice == 0 && token < chunk.tokens())
      tiles.gates[token] = a.gates(chunk.first + token, head);
    finish_copies();
    sync_block();
  }

  /// Half of the warps turn the values into errors, while the others multiply the two states.
  LOCKSTEP_ON_GPU void find_errors(const GradientTiles& tiles, ValueHeadSums& sums) const {
    const int row = own_strip() * strip_rows;
    const auto state = load_factor<head_size, Lies::plain>(tiles.state, row);
    if (own_share() == 0) {
      const auto found = errors(state, row, tiles.keys, tiles.errors, tiles.links, tiles.fades);
      sync_warp();  // They overwrite what other lanes have read.
      store_factor<Lies::turned>(rounded(found), tiles.errors, row);
    } else {
      const auto d_state = load_factor<head_size, Lies::plain>(tiles.d_state, row);
      LOCKSTEP_UNROLL
      for (int i = 0; i < Strip<head_size>::cells; ++i)
        sums.effects.of_states = fmaf(state.cell(i), d_state.cell(i), sums.effects.of_states);
    }
    sync_block();
  }

  /// Calls `body(factor, first column)` for the pieces of the warp's strip of a slice. Unrolled,
  /// the loop would have the compiler load so far ahead that it ran out of registers.
  template <class Body>
  LOCKSTEP_ON_GPU static void for_each_piece(const GradientTiles::Square& slice, const Body& body) {
    constexpr int piece = 32;
    LOCKSTEP_NO_UNROLL
    for (int first = 0; first < slice_size; first += piece)
      body(load_factor<piece, Lies::plain>(slice, first_token(), first), first);
  }

  /// Adds terms, times each token's `scale(fade)`, to the gradient of some heads. Their products
  /// with those heads are their `effects` on the loss.
  template <class Scale>
  LOCKSTEP_ON_GPU static void add_faded(Strip<own_columns>& terms, const Fade* fade,
                                        const Scale& scale, const GradientTiles::Wide& heads,
                                        Strip<own_columns>& gradient, Array<float, 2>& effects) {
    const auto own =
        load_factor<own_columns, Lies::plain>(heads, first_token(), first_own_column());
    const Fade* first = fade + first_token() + lane_row();
    const Array<float, 2> scales{{scale(first[0]), scale(first[8])}};
    Array<float, 2> dots{};
    LOCKSTEP_UNROLL
    for (int i = 0; i < Strip<own_columns>::cells; ++i) {
      const int row = terms.row_of(i);
      gradient.cell(i) = fmaf(terms.cell(i), scales[row], gradient.cell(i));
      dots[row] = fmaf(terms.cell(i), own.cell(i), dots[row]);
    }
    LOCKSTEP_UNROLL
    for (int row = 0; row < 2; ++row) effects[row] = fmaf(dots[row], scales[row], effects[row]);
  }

  /// Queries read the state to make the output, and keys to make the errors.
  LOCKSTEP_ON_GPU static void add_reads(const GradientTiles& tiles,
                                        const GradientTiles::Square& d_results,
                                        const GradientTiles::Wide& readers, float scale,
                                        Strip<own_columns>& d_readers, Strip<own_partners>& pairs,
                                        OwnEffects& effects) {
    Strip<own_columns> terms{};
    for_each_piece(d_results, [&](const auto& piece, int first) {
      add_product<Lies::turned>(piece, tiles.errors, pairs, first_partner(), first);
      add_product<Lies::plain>(piece, tiles.state, terms, first_own_column(), first);
    });
    add_faded(
        terms, tiles.fades, [&](const Fade& of) { return scale * of.from_start; }, readers,
        d_readers, effects.arriving);
  }

  LOCKSTEP_ON_GPU void add_slice(const GradientTiles& tiles, ValueHeadSums& sums,
                                 KeyHeadSums& out) const {
    add_reads(tiles, tiles.d_output, tiles.queries, query_scale, out.d_queries, sums.of_output,
              sums.effects);
    add_reads(tiles, tiles.d_values, tiles.keys, -key_scale, out.d_keys, sums.of_values,
              sums.effects);
    Strip<own_columns> of_writes{};
    for_each_piece(tiles.errors, [&](const auto& piece, int first) {
      add_product<Lies::plain>(piece, tiles.d_state, of_writes, first_own_column(), first);
    });
    add_faded(
        of_writes, tiles.fades, [&](const Fade& of) { return key_scale * of.to_end; }, tiles.keys,
        out.d_keys, sums.effects.to_next_state);
    sync_block();
  }

  /// Writes the gradients of Q transpose(K) and of K transpose(K), and the sums for the gates.
  LOCKSTEP_ON_GPU void weigh_pairs(const GradientTiles& tiles, ValueHeadSums& sums) const {
    using Pairs = Strip<own_partners>;
    const auto dots_of = [&](const GradientTiles::Wide& heads) {
      return product<own_partners, Lies::turned>(
          load_factor<head_size, Lies::plain>(heads, first_token()), tiles.keys, first_partner());
    };
    Pairs query_dots = dots_of(tiles.queries);
    Pairs key_dots = dots_of(tiles.keys);
    GateSums& shared = tiles.gate_sums();
    const int own_token = first_token() + lane_row();
    const int partner = first_partner() + lane_column();
    Pairs effects;
    LOCKSTEP_UNROLL
    for (int cell = 0; cell < Pairs::cells; ++cell) {
      const int i = own_token + 8 * Pairs::row_of(cell);
      const int j = partner + Pairs::column_of(cell);
      float& of_query = sums.of_output.cell(cell);
      float& of_key = sums.of_values.cell(cell);
      if (i == j) shared.d_log_strengths[i] = of_key;
      const float weight = key_scale * tiles.fades[i].weight_of(tiles.fades[j]);
      of_query = j <= i ? of_query * weight * query_scale : 0;
      of_key = j < i ? of_key * weight * -key_scale : 0;
      effects.cell(cell) =
          j < i ? fmaf(of_query, query_dots.cell(cell), of_key * key_dots.cell(cell)) : 0;
    }
    store_factor<Lies::plain>(rounded(sums.of_output), tiles.d_query_dots(), first_token(),
                              first_partner());
    store_factor<Lies::plain>(rounded(sums.of_values), tiles.d_key_dots(), first_token(),
                              first_partner());
    shared.collect(sums.effects, effects);
    sync_block();
  }

  LOCKSTEP_ON_GPU static void add_pairs(const GradientTiles& tiles, KeyHeadSums& out) {
    const auto add = [](const Factor<chunk_tokens>& left, const GradientTiles::Wide& heads,
                        Strip<own_columns>& sums) {
      add_product<Lies::plain>(left, heads, sums, first_own_column());
    };
    const int first = first_token();
    add(load_factor<chunk_tokens, Lies::plain>(tiles.d_query_dots(), first), tiles.keys,
        out.d_queries);
    add(load_factor<chunk_tokens, Lies::turned>(tiles.d_query_dots(), first), tiles.queries,
        out.d_keys);
    add(load_factor<chunk_tokens, Lies::plain>(tiles.d_key_dots(), first), tiles.keys, out.d_keys);
    add(load_factor<chunk_tokens, Lies::turned>(tiles.d_key_dots(), first), tiles.keys, out.d_keys);
  }

  /// Two warps take the tokens in turns.
  LOCKSTEP_ON_GPU void store_gates(const GradientTiles& tiles, const Chunk& chunk, int head) const {
    const int turn = warp_number();
    if (turn >= 2) return;
    const GateSums& sums = tiles.gate_sums();
    const float d_log_decay = sums.d_log_decay(turn, tiles.fades[chunk.tokens() - 1].from_start);
    const int token = 2 * lane() + turn;
    if (token >= chunk.tokens()) return;
    const DeltaGates& gates = tiles.gates[token];
    d.store_gates(chunk.first + token, head, gates, d_log_decay,
                  gates.strength == 0 ? 0 : sums.d_log_strengths[token] / gates.strength);
  }

  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    const auto key_heads = static_cast<int>(a.shape.key_heads);
    const int key_head = block_number() % key_heads;
    const Chunk chunk = chunk_of(block_number() / key_heads);
    if (!chunk.exists()) return;
    const GradientTiles tiles(shared);
    tiles.queries.start_loading(head_of(a.queries, chunk, key_head));
    tiles.keys.start_loading(head_of(a.keys, chunk, key_head));
    KeyHeadSums out;
    for (int head = key_head * heads_per_key; head < (key_head + 1) * heads_per_key; ++head) {
      ValueHeadSums sums;
      LOCKSTEP_NO_UNROLL
      for (int slice = 0; slice < slices; ++slice) {
        load_slice(tiles, chunk, head, slice);
        find_errors(tiles, sums);
        add_slice(tiles, sums, out);
      }
      weigh_pairs(tiles, sums);
      add_pairs(tiles, out);
      store_gates(tiles, chunk, head);
      sync_block();
    }
    store_factor<Lies::plain>(rounded(out.d_queries), tiles.queries, first_token(),
                              first_own_column());
    store_factor<Lies::plain>(rounded(out.d_keys), tiles.keys, first_token(), first_own_column());
    sync_block();
    tiles.queries.store(head_of(d.queries, chunk, key_head));
    tiles.keys.store(head_of(d.keys, chunk, key_head));
  }
};

}  // namespace

void finish_gradients(const ExecSpace& space, const ChunkedRule& rule) {
  for_each_block(space, rule.chunk_numbers() * rule.a.shape.key_heads, FinishGradients{rule});
}

}  // namespace lockstep::gpu::delta
