#pragma once

// The gated delta rule in chunks, on tensor cores. In a chunk that starts with the state S, let
// weight[i][j] be the strength of token j times the decay from j to i. Then
//
//   errors E = (1 + L) (V - from_start K S), where 1 + L inverts 1 + weight K transpose(K)
//   output   = from_start Q S + P E,         where P = weight Q transpose(K)
//   next S   = decay S + transpose(K) to_end E
//
// L lies below the diagonal, and P on and below it. Neither depends on S, so only a few products
// have to wait for the chunk before.

#include "model/kernels/gpu/delta_choice.hpp"
#include "model/kernels/gpu/delta_products.hpp"

namespace lockstep::gpu::delta {

inline constexpr int chunk_tokens = DeltaRule::chunk;
/// The columns of a state are independent, so kernels take a slice of the values at a time.
inline constexpr int slice_size = 64;
inline constexpr int slices = head_size / slice_size;

/// Queries, keys, or the transpose of a slice of a state.
template <int threads>
using WideTile = flash::Tile<chunk_tokens, head_size, threads>;
/// A slice of values, or a number for each pair of tokens.
template <int threads>
using SquareTile = flash::Tile<chunk_tokens, chunk_tokens, threads>;
static_assert(slice_size == chunk_tokens);

/// What the gates make of a token in its chunk.
struct alignas(16) Fade {
  float from_start;  ///< The decay of the chunk's first state.
  float to_end;      ///< The token's weight in the next state.
  float exponent;    ///< Of `from_start`, to the base 2.
  float strength;

  /// The bound keeps the weight finite where a token is padding, or the two are out of order.
  LOCKSTEP_ON_GPU float weight_of(const Fade& earlier) const {
    return quick_exp2(fminf(exponent - earlier.exponent, 0)) * earlier.strength;
  }
};
inline constexpr int fade_bytes = chunk_tokens * sizeof(Fade);

struct Chunk {
  int first;       ///< Token.
  int start, end;  ///< Of its row.

  LOCKSTEP_ON_GPU int tokens() const { return is_last() ? end - first : chunk_tokens; }
  LOCKSTEP_ON_GPU bool exists() const { return first >= start && first < end; }
  LOCKSTEP_ON_GPU bool is_first() const { return first == start; }
  LOCKSTEP_ON_GPU bool is_last() const { return end - first <= chunk_tokens; }
};

/// A state or its gradient between two chunks, transposed and in bf16, as products take it. It is
/// cut into squares of 8 by 8, so that a warp writes each to one line of the cache.
struct SavedState {
  std::uint16_t* data;

  LOCKSTEP_ON_GPU void store(const Factor<head_size>& strip, int first_row) const {
    std::uint16_t* own = data + Index{first_row * head_size + 2 * lane()};
    LOCKSTEP_UNROLL
    for (int i = 0; i < Strip<head_size>::cells; i += 2) {
      const int offset =
          8 * (Strip<head_size>::row_of(i) * head_size + Strip<head_size>::column_of(i));
      store_pair(own + offset, strip.pair(i));
    }
  }

  /// With no data it gives zeros, for which a copy still wants `any` aligned address.
  template <int threads>
  LOCKSTEP_ON_GPU void start_loading(int slice, const WideTile<threads>& tile,
                                     const void* any) const {
    const int thread = thread_number_again();
    const int offset =
        tile.offset_of(thread / head_size * 8 + thread % 8, thread % head_size / 8 * 8);
    LOCKSTEP_UNROLL
    for (int row = 0; row < slice_size; row += 8 * threads / head_size) {
      start_copy<16>(tile.at(offset, row),
                     data == nullptr ? any
                                     : data + Index{slice * slice_size * head_size + 8 * thread} +
                                           Index{row} * head_size,
                     data != nullptr);
    }
  }
};

/// A call of either pass, and what its kernels hand to each other.
struct ChunkedRule {
  DeltaRule a;
  DeltaGradients d;
  float key_scale = a.key_scale();
  float query_scale = a.query_scale();
  int heads_per_key = static_cast<int>(a.shape.heads_per_key());
  bool has_chunks;  ///< See `flash::Heads`. It changes no bit.

  // These lie in the scratch memory, by value head and token.
  std::uint16_t* links;  ///< Of a chunk: L, plus the transpose of P.
  Fade* fades;
  std::uint16_t* state_gradients;

  explicit ChunkedRule(const DeltaRule& rule, const DeltaGradients& gradients = {});

  /// Row r has the numbers from its start / `chunk_tokens` + r on. Some stand for no chunk.
  Index chunk_numbers() const { return a.keys.rows / chunk_tokens + a.rows.count; }

  LOCKSTEP_ON_GPU Chunk chunk_of(int number) const {
    const std::int32_t* starts = a.rows.starts;
    int row = 0;
    for (int beyond = static_cast<int>(a.rows.count); beyond - row > 1;) {
      const int middle = (row + beyond) / 2;
      const bool is_reached = starts[middle] / chunk_tokens + middle <= number;
      row = is_reached ? middle : row;
      beyond = is_reached ? beyond : middle;
    }
    const int start = starts[row];
    return {start + (number - row - start / chunk_tokens) * chunk_tokens, start, starts[row + 1]};
  }

  /// Of a matrix with the heads side by side.
  LOCKSTEP_ON_GPU flash::Heads head_of(const Matrix& all, const Chunk& chunk, int head,
                                       int first_column = 0) const {
    return {static_cast<std::uint16_t*>(all.data) + chunk.first * all.stride +
                Index{head * head_size + first_column},
            all.stride, chunk.tokens(), head_size, has_chunks};
  }
  LOCKSTEP_ON_GPU flash::Heads links_of(const Chunk& chunk, int head) const {
    return {links + (head * a.keys.rows + chunk.first) * chunk_tokens, chunk_tokens, chunk.tokens(),
            chunk_tokens, true};
  }
  LOCKSTEP_ON_GPU Fade* fades_of(const Chunk& chunk, int head) const {
    return fades + head * a.keys.rows + chunk.first;
  }
  LOCKSTEP_ON_GPU void start_loading_fades(const Chunk& chunk, int head, Fade* shared) const {
    const int token = thread_number();
    if (token >= chunk_tokens) return;
    const bool exists = token < chunk.tokens();
    start_copy<16>(shared + token, fades_of(chunk, head) + (exists ? token : 0), exists);
  }

  LOCKSTEP_ON_GPU SavedState state_before(const Chunk& chunk, int head) const {
    if (chunk.is_first() || a.chunk_states.empty()) return {nullptr};
    return {reinterpret_cast<std::uint16_t*>(a.state_before(chunk.first, head))};
  }
  LOCKSTEP_ON_GPU SavedState state_gradient_after(const Chunk& chunk, int head) const {
    if (chunk.is_last()) return {nullptr};
    const Index number = chunk.first / chunk_tokens * a.shape.value_heads + head;
    return {state_gradients + number * head_size * head_size};
  }

  /// The transpose of E, for a strip of a transposed state that starts at `row` of its slice.
  template <int threads>
  LOCKSTEP_ON_GPU Strip<chunk_tokens> errors(const Factor<head_size>& state, int row,
                                             const WideTile<threads>& keys,
                                             const SquareTile<threads>& values,
                                             const SquareTile<threads>& chunk_links,
                                             const Fade* chunk_fades) const {
    auto sums = scaled(product<chunk_tokens, Lies::turned>(state, keys),
                       [&](int token) { return -key_scale * chunk_fades[token].from_start; });
    const auto given = load_factor<chunk_tokens, Lies::turned>(values, row);
    LOCKSTEP_UNROLL
    for (int i = 0; i < Strip<chunk_tokens>::cells; ++i) sums.cell(i) += given.cell(i);
    add_product<Lies::turned, Part::above>(rounded(sums), chunk_links, sums);
    return sums;
  }
};

/// Writes the links and the fades. Both passes start with it.
void link_tokens(const ExecSpace& space, const ChunkedRule& rule);
/// Writes the output and the states.
void scan_states(const ExecSpace& space, const ChunkedRule& rule);
/// Writes the gradients of the values and of the states.
void scan_state_gradients(const ExecSpace& space, const ChunkedRule& rule);
/// Writes the other gradients.
void finish_gradients(const ExecSpace& space, const ChunkedRule& rule);

}  // namespace lockstep::gpu::delta
