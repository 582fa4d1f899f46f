// The part of the chunked delta rule that needs no state. A block takes a chunk of a value head.
#include "model/core/carver.hpp"
#include "model/kernels/gpu/delta_chunks.hpp"

namespace lockstep::gpu::delta {
namespace {

struct LinkTokens : ChunkedRule {
  static constexpr int threads = 32 * chunk_tokens / strip_rows;
  static constexpr int resident_blocks = 4;
  using Wide = WideTile<threads>;
  using Square = SquareTile<threads>;
  static constexpr int shared_bytes = 2 * Wide::bytes + fade_bytes;

  /// A row of weight K transpose(K). The padding spreads a strip's rows over the banks.
  using Overlaps = Array<Floats<4>, chunk_tokens / 4 + 2>;
  static_assert(chunk_tokens * sizeof(Overlaps) + Square::bytes <= std::size_t{2} * Wide::bytes);

  /// A lane takes two tokens.
  LOCKSTEP_ON_GPU void find_fades(const Chunk& chunk, int head, Fade* shared) const {
    constexpr float log2_e = 1.44269504F;
    // As good as zero. Exponents are subtracted, so a huge one would blur those after it.
    constexpr float least_exponent = -48;
    Array<Fade, 2> own{};
    LOCKSTEP_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (2 * lane() + i >= chunk.tokens()) continue;
      const DeltaGates gates = a.gates(chunk.first + 2 * lane() + i, head);
      const float exponent = gates.log_decay * log2_e;
      own[i].exponent = exponent < least_exponent ? least_exponent : exponent;
      own[i].strength = gates.strength;
    }
    const LaneSums exponents(own[0].exponent + own[1].exponent);
    own[0].to_end = own[0].strength * quick_exp2(own[1].exponent + exponents.after);
    own[1].to_end = own[1].strength * quick_exp2(exponents.after);
    own[0].exponent += exponents.before;
    own[1].exponent += own[0].exponent;
    LOCKSTEP_UNROLL
    for (int i = 0; i < 2; ++i) {
      const int token = 2 * lane() + i;
      own[i].from_start = quick_exp2(own[i].exponent);
      shared[token] = own[i];
      if (token < chunk.tokens()) fades_of(chunk, head)[token] = own[i];
    }
  }

  /// A thread finds a row of L by substitution, in fp32. A series of powers would be faster, but
  /// its terms grow huge and cancel where keys are alike.
  LOCKSTEP_ON_GPU static void invert(const Overlaps* overlaps, int row, const Square& out) {
    Array<float, chunk_tokens> inverse;
    LOCKSTEP_UNROLL
    for (int j = 0; j < chunk_tokens; ++j) inverse[j] = j == row ? 1 : 0;
    const auto eliminate = [&](int i) {
      LOCKSTEP_UNROLL
      for (int first = 0; first < chunk_tokens; first += 4) {
        if (first >= i) continue;
        const Floats<4> four = overlaps[i][first / 4];
        LOCKSTEP_UNROLL
        for (int j = first; j < first + 4; ++j) {
          if (j < i) inverse[j] = fmaf(-inverse[i], four[j - first], inverse[j]);
        }
      }
    };
    // The rows of the first warp end in zeros.
    if (row >= 32) {
      LOCKSTEP_UNROLL
      for (int i = chunk_tokens - 1; i >= 32; --i) eliminate(i);
    }
    LOCKSTEP_UNROLL
    for (int i = 31; i > 0; --i) eliminate(i);
    LOCKSTEP_UNROLL
    for (int j = 0; j < chunk_tokens; ++j) {
      if (j < row)
        out.at(Square::offset_of(row, 0), 0, j / 8 * 8)[j % 8] = narrow(DType::bf16, inverse[j]);
    }
  }

  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    const auto heads = static_cast<int>(a.shape.value_heads);
    const int head = block_number() % heads;
    const Chunk chunk = chunk_of(block_number() / heads);
    if (!chunk.exists()) return;
    const Wide queries{shared};
    const Wide keys{shared + Wide::bytes};
    auto* fade = reinterpret_cast<Fade*>(keys.data + Wide::bytes);
    queries.start_loading(head_of(a.queries, chunk, head / heads_per_key));
    keys.start_loading(head_of(a.keys, chunk, head / heads_per_key));
    if (warp_number() == 0) find_fades(chunk, head, fade);
    finish_copies();
    sync_block();

    const int first = warp_number() * strip_rows;
    const auto own_keys = load_factor<head_size, Lies::plain>(keys, first);
    auto with_keys = product<chunk_tokens, Lies::turned>(own_keys, keys);
    auto with_queries = product<chunk_tokens, Lies::turned>(own_keys, queries);
    sync_block();

    // These take the place of the queries and keys. Only one triangle of each will be read.
    const Square out{shared};
    auto* overlaps = reinterpret_cast<Overlaps*>(shared + Square::bytes);
    for_each_cell(with_keys, [&](float dot, int row, int j) {
      overlaps[first + row][j / 4][j % 4] =
          dot * key_scale * key_scale * fade[first + row].weight_of(fade[j]);
    });
    for_each_cell(with_queries, [&](float& dot, int row, int i) {
      dot *= key_scale * query_scale * fade[i].weight_of(fade[first + row]);
    });
    store_factor<Lies::plain>(rounded(with_queries), out, first);
    sync_block();
    if (thread_number() < chunk_tokens) invert(overlaps, thread_number(), out);
    sync_block();
    out.store(links_of(chunk, head));
  }
};

}  // namespace

ChunkedRule::ChunkedRule(const DeltaRule& rule, const DeltaGradients& gradients)
    : a(rule),
      d(gradients),
      has_chunks(has_packs(flash::chunk_elements, {a.queries, a.keys, a.values, a.output, d.output,
                                                   d.queries, d.keys, d.values})) {
  const Matrix& scratch = d.output.empty() ? a.scratch : d.scratch;
  if (scratch.stride != scratch.columns || !has_packs(4, {scratch, a.chunk_states})) {
    throw std::logic_error("delta_rule: the scratch memory or the saved states are not aligned");
  }
  Carver memory(static_cast<std::byte*>(scratch.data),
                scratch.rows * scratch.columns * Index{sizeof(float)});
  const Index tokens = a.keys.rows;
  const Index heads = a.shape.value_heads;
  links = memory.array<std::uint16_t>(heads * tokens * chunk_tokens);
  fades = memory.array<Fade>(heads * tokens);
  state_gradients =
      memory.array<std::uint16_t>(tokens / chunk_tokens * heads * a.shape.state_size());
}

void link_tokens(const ExecSpace& space, const ChunkedRule& rule) {
  for_each_block(space, rule.chunk_numbers() * rule.a.shape.value_heads, LinkTokens{rule});
}

}  // namespace lockstep::gpu::delta
