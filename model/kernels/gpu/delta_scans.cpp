// The parts of the chunked delta rule that go along a row. A block takes a slice of a value head.
// Each warp keeps a strip of the transposed state in fp32, and needs nothing from the other warps.
#include "model/kernels/gpu/delta_chunks.hpp"

namespace lockstep::gpu::delta {
namespace {

constexpr int scan_threads = 32 * slice_size / strip_rows;

/// A chunk in shared memory.
struct Stage {
  using Wide = WideTile<scan_threads>;
  using Square = SquareTile<scan_threads>;
  static constexpr int bytes = 2 * Wide::bytes + 2 * Square::bytes + fade_bytes;

  Wide queries, keys;
  Square links;
  Square slice;  ///< What is given for each token, and later the result.
  Fade* fades;

  LOCKSTEP_ON_GPU explicit Stage(unsigned char* data)
      : queries{data},
        keys{queries.data + Wide::bytes},
        links{keys.data + Wide::bytes},
        slice{links.data + Square::bytes},
        fades(reinterpret_cast<Fade*>(slice.data + Square::bytes)) {}

  LOCKSTEP_ON_GPU void decay(const Chunk& chunk, Strip<head_size>& state) const {
    const float factor = fades[chunk.tokens() - 1].from_start;
    state.for_each([&](float& value, int /*row*/, int /*column*/) { value *= factor; });
  }
};

struct Scan : ChunkedRule {
  static constexpr int threads = scan_threads;
  static constexpr int resident_blocks = 2;
  static constexpr int shared_bytes = 2 * Stage::bytes;

  Index blocks() const { return a.rows.count * a.shape.value_heads * slices; }

  LOCKSTEP_ON_GPU int row() const {
    return block_number() / slices / static_cast<int>(a.shape.value_heads);
  }
  LOCKSTEP_ON_GPU int head() const {
    return block_number() / slices % static_cast<int>(a.shape.value_heads);
  }
  LOCKSTEP_ON_GPU static int first_of_slice() { return block_number() % slices * slice_size; }
  /// The warp's first value, in the slice and in the head.
  LOCKSTEP_ON_GPU static int first_in_slice() { return warp_number() * strip_rows; }
  LOCKSTEP_ON_GPU static int first_in_head() { return first_of_slice() + first_in_slice(); }

  /// Has `step(chunk, stage)` turn each chunk of `given` into the transpose of one of `results`,
  /// while the next is on its way.
  template <bool is_reversed, class Step>
  LOCKSTEP_ON_GPU void walk(unsigned char* shared, const Matrix& given, const Matrix& results,
                            const Step& step) const {
    const int own = head();
    const auto fetch = [&](const Chunk& chunk, const Stage& stage) {
      if (!chunk.exists()) return;
      stage.queries.start_loading(head_of(a.queries, chunk, own / heads_per_key));
      stage.keys.start_loading(head_of(a.keys, chunk, own / heads_per_key));
      stage.links.start_loading(links_of(chunk, own));
      stage.slice.start_loading(head_of(given, chunk, own, first_of_slice()));
      start_loading_fades(chunk, own, stage.fades);
    };
    const int start = a.rows.starts[row()];
    const int end = a.rows.starts[row() + 1];
    Chunk next{start + (is_reversed ? (end - start - 1) / chunk_tokens * chunk_tokens : 0), start,
               end};
    fetch(next, Stage(shared));
    for (int offset = 0; next.exists(); offset = Stage::bytes - offset) {
      const Chunk chunk = next;
      const Stage stage(shared + offset);
      next.first += is_reversed ? -chunk_tokens : chunk_tokens;
      finish_copies();
      sync_block();
      fetch(next, Stage(shared + (Stage::bytes - offset)));
      const Factor<chunk_tokens> result = step(chunk, stage);
      sync_warp();  // The result overwrites what other lanes have read.
      store_factor<Lies::turned>(result, stage.slice, first_in_slice());
      sync_block();
      stage.slice.store(head_of(results, chunk, own, first_of_slice()));
    }
  }
};

struct ScanStates : Scan {
  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    Strip<head_size> state{};
    walk<false>(shared, a.values, a.output, [&](const Chunk& chunk, const Stage& stage) {
      const Factor<head_size> before = rounded(state);
      const SavedState saved = state_before(chunk, head());
      if (saved.data != nullptr) saved.store(before, first_in_head());
      const auto found =
          errors(before, first_in_slice(), stage.keys, stage.slice, stage.links, stage.fades);

      auto output = scaled(product<chunk_tokens, Lies::turned>(before, stage.queries),
                           [&](int i) { return query_scale * stage.fades[i].from_start; });
      add_product<Lies::plain, Part::on_and_above>(rounded(found), stage.links, output);

      stage.decay(chunk, state);
      const auto writes = scaled(found, [&](int j) { return key_scale * stage.fades[j].to_end; });
      add_product<Lies::plain>(rounded(writes), stage.keys, state);
      return rounded(output);
    });
    if (a.carried.states.empty()) return;
    float* carried = a.carried.of_row(row()) + head() * a.shape.state_size() + first_in_head();
    for_each_cell(state, [&](float value, int of_value, int of_key) {
      carried[of_key * head_size + of_value] = value;
    });
  }
};

struct ScanStateGradients : Scan {
  LOCKSTEP_ON_GPU void operator()(unsigned char* shared) const {
    Strip<head_size> d_state{};
    walk<true>(shared, d.output, d.values, [&](const Chunk& chunk, const Stage& stage) {
      const Factor<head_size> after = rounded(d_state);
      const SavedState saved = state_gradient_after(chunk, head());
      if (saved.data != nullptr) saved.store(after, first_in_head());
      const auto d_output = load_factor<chunk_tokens, Lies::turned>(stage.slice, first_in_slice());
      // It is the gradient of the errors until it has passed through L.
      auto d_values = scaled(product<chunk_tokens, Lies::turned>(after, stage.keys),
                             [&](int j) { return key_scale * stage.fades[j].to_end; });
      add_product<Lies::turned, Part::on_and_below>(d_output, stage.links, d_values);
      add_product<Lies::plain, Part::below>(rounded(d_values), stage.links, d_values);

      stage.decay(chunk, d_state);
      const auto faded = [&](const Strip<chunk_tokens>& reads, float scale) {
        return rounded(scaled(reads, [&](int i) { return scale * stage.fades[i].from_start; }));
      };
      add_product<Lies::plain>(faded(d_output.widened(), query_scale), stage.queries, d_state);
      add_product<Lies::plain>(faded(d_values, -key_scale), stage.keys, d_state);
      return rounded(d_values);
    });
  }
};

}  // namespace

void scan_states(const ExecSpace& space, const ChunkedRule& rule) {
  const ScanStates scan{{rule}};
  for_each_block(space, scan.blocks(), scan);
}

void scan_state_gradients(const ExecSpace& space, const ChunkedRule& rule) {
  const ScanStateGradients scan{{rule}};
  for_each_block(space, scan.blocks(), scan);
}

}  // namespace lockstep::gpu::delta
