#pragma once

#include <cstdint>

#include "model/core/matrix.hpp"
#include "model/kernels/activation.hpp"

namespace lockstep {

/// The rows of a micro-batch, for kernels that go along them.
struct RowBounds {
  Index count = 0;
  const std::int32_t* starts = nullptr;
};

/// While generating: what a layer keeps of each sequence from one pass to the next.
struct Carried {
  Matrix states = {};                       ///< fp32, a row per sequence.
  const std::int32_t* sequences = nullptr;  ///< By row of the batch.
  bool continues = false;                   ///< Or else the rows start their sequences.

  LOCKSTEP_INLINE float* of_row(Index row) const { return states.floats(sequences[row]); }
};

/// SiLU of a causal convolution of each column by itself. It sees zeros before a row's start.
struct Convolution {
  static constexpr int most_taps = 4;
  /// The weight's gradient is summed over so many tokens at a time.
  static constexpr Index strip = 64;

  Matrix input;
  Matrix weight;                            ///< A row per column; its last tap is the token's own.
  const std::int32_t* positions = nullptr;  ///< By token, in its row.

  /// The weight of the token that came `lag` before.
  LOCKSTEP_INLINE float tap(Index column, int lag) const {
    return lag < weight.columns ? weight.load(column, weight.columns - 1 - lag) : 0.0F;
  }
};

struct ConvolutionGradients {
  Matrix output;  ///< Given.
  Matrix input;   ///< Written.
  Matrix strips;  ///< Written: for each strip of tokens, an fp32 row with the weight's gradient.
};

struct DeltaShape {
  static constexpr Index most_head_size = 128;

  Index key_heads = 0, value_heads = 0;
  Index key_size = 0, value_size = 0;

  LOCKSTEP_INLINE Index key_width() const { return key_heads * key_size; }
  LOCKSTEP_INLINE Index value_width() const { return value_heads * value_size; }
  LOCKSTEP_INLINE Index heads_per_key() const { return value_heads / key_heads; }
  LOCKSTEP_INLINE Index state_size() const { return key_size * value_size; }
  /// For the scratch memory of both passes.
  Index scratch_columns() const { return value_heads * (2 * value_size + 3 * key_size); }
};

/// What a token does to a head's state, and the derivatives of that.
struct DeltaGates {
  float log_decay;
  float strength;    ///< Of the write.
  float time_slope;  ///< Of `log_decay`, by the time step.
};

/// The gated delta rule. Each value head has a state S, with a row for each element of a key. A
/// token lets S decay, adds strength k transpose(v - transpose(S) k), and reads transpose(S) q.
/// Matrices have a row per token, with the heads side by side.
struct DeltaRule {
  /// Counted from the start of each row.
  static constexpr Index chunk = 64;

  DeltaShape shape;
  Matrix queries, keys;  ///< Each head has a mean square of 1.
  Matrix values;
  Matrix times, strengths;        ///< A column per value head, before softplus and sigmoid.
  Matrix log_rates, time_biases;  ///< One row each.
  RowBounds rows;
  Matrix output;
  /// fp32, a row for every whole chunk of tokens: all states before a chunk that is not its row's
  /// first. A forward pass may go without. Tensor cores keep them in a form of their own.
  Matrix chunk_states = {};
  Carried carried = {};
  Matrix scratch = {};  ///< Of the forward pass, like `DeltaGradients::scratch`.

  /// These give keys a length of 1, and queries one of 1 / sqrt(size).
  LOCKSTEP_INLINE float key_scale() const { return 1 / sqrtf(static_cast<float>(shape.key_size)); }
  LOCKSTEP_INLINE float query_scale() const { return 1 / static_cast<float>(shape.key_size); }

  /// Such chunks start at least a chunk apart, so no two share a row.
  LOCKSTEP_INLINE float* state_before(Index token, Index head) const {
    return chunk_states.floats(token / chunk - 1) + head * shape.state_size();
  }

  LOCKSTEP_INLINE DeltaGates gates(Index token, Index head) const {
    const float time = times.load(token, head) + time_biases.load(0, head);
    const float rate = expf(log_rates.load(0, head));
    return {-rate * (time > 20 ? time : log1pf(expf(time))), logistic(strengths.load(token, head)),
            -rate * logistic(time)};
  }
};

struct DeltaGradients {
  Matrix output;  ///< Given. The others are written.
  Matrix queries, keys, values;
  Matrix times, strengths;
  /// fp32, with each token's share of the gradients of the two weights.
  Matrix log_rates, time_biases;
  Matrix scratch;  ///< Dense and fp32, a row per token.

  LOCKSTEP_INLINE void store_gates(Index token, Index head, const DeltaGates& gates,
                                   float d_log_decay, float d_strength) const {
    times.store(token, head, d_log_decay * gates.time_slope);
    time_biases.floats(token)[head] = d_log_decay * gates.time_slope;
    log_rates.floats(token)[head] = d_log_decay * gates.log_decay;
    strengths.store(token, head, d_strength * gates.strength * (1 - gates.strength));
  }
};

}  // namespace lockstep
