#pragma once

// How the warps that finish a chunk's gradients share it, and add up the gradients of its gates.

#include "model/kernels/gpu/delta_chunks.hpp"

namespace lockstep::gpu::delta {

inline constexpr int strips = chunk_tokens / strip_rows;
/// The warps that have one strip of tokens. They divide its columns, and the tokens it pairs with.
inline constexpr int sharers = 2;
inline constexpr int own_columns = head_size / sharers;
inline constexpr int own_partners = chunk_tokens / sharers;

LOCKSTEP_ON_GPU int own_strip() { return warp_number() % strips; }
LOCKSTEP_ON_GPU int own_share() { return warp_number() / strips; }
LOCKSTEP_ON_GPU int first_token() { return own_strip() * strip_rows; }
LOCKSTEP_ON_GPU int first_own_column() { return own_share() * own_columns; }
LOCKSTEP_ON_GPU int first_partner() { return own_share() * own_partners; }

/// A thread's terms of `GateSums`. Two of them are for each of its tokens.
struct OwnEffects {
  Array<float, 2> arriving{}, to_next_state{};
  float of_states = 0;
};

/// A token's decay weakens each path that passes it: from the first state or an earlier token, to
/// itself, a later token or the next state. Its gradient is the sum of those paths' effects on the
/// loss. A token's effect on itself stays out, since its rounding would drown a strong decay's sum.
struct GateSums {
  using ByToken = Array<float, chunk_tokens>;

  Array<ByToken, sharers> arriving;  ///< From the first state and from earlier tokens.
  Array<ByToken, strips> to_later_tokens;
  Array<ByToken, sharers> to_next_state;
  Array<float, strips * sharers> of_states;  ///< The first state times the next one's gradient.
  ByToken d_log_strengths;

  /// `of_pairs` has the effects of the warp's partners on its tokens.
  LOCKSTEP_ON_GPU void collect(OwnEffects own, Strip<own_partners> of_pairs) {
    float* of_partners = &to_later_tokens[own_strip()][first_partner() + lane_column()];
    LOCKSTEP_UNROLL
    for (int cell = 0; cell < Strip<own_partners>::cells; ++cell) {
      own.arriving[of_pairs.row_of(cell)] += of_pairs.cell(cell);
      if (of_pairs.row_of(cell) != 0) continue;
      float of_column = of_pairs.cell(cell) + of_pairs.cell(cell + 2);
      LOCKSTEP_UNROLL
      for (int bit = 4; bit < 32; bit *= 2) of_column += exchange(of_column, bit);
      if (lane() < 4) of_partners[of_pairs.column_of(cell)] = of_column;
    }
    LOCKSTEP_UNROLL
    for (int row = 0; row < 2; ++row) {
      const float arrives = flash::sum_of_row(own.arriving[row]);
      const float leaves = flash::sum_of_row(own.to_next_state[row]);
      if (lane_column() != 0) continue;
      const int token = first_token() + lane_row() + 8 * row;
      arriving[own_share()][token] = arrives;
      to_next_state[own_share()][token] = leaves;
    }
    const float of_warp = LaneSums(own.of_states).all;
    if (lane() == 0) of_states[warp_number()] = of_warp;
  }

  /// For a whole warp, whose lanes have two tokens each. It is that of the lane's token `turn`.
  LOCKSTEP_ON_GPU float d_log_decay(int turn, float whole_decay) const {
    Array<float, 2> staying;  // Summed from a token on, this leaves what comes from before it.
    Array<float, 2> leaving;
    LOCKSTEP_UNROLL
    for (int i = 0; i < 2; ++i) {
      staying[i] = total(arriving, 2 * lane() + i) - total(to_later_tokens, 2 * lane() + i);
      leaving[i] = total(to_next_state, 2 * lane() + i);
    }
    float through_chunk = 0;
    LOCKSTEP_UNROLL
    for (int i = 0; i < strips * sharers; ++i) through_chunk += of_states[i];
    const float of_other_lanes =
        LaneSums(staying[0] + staying[1]).after + LaneSums(leaving[0] + leaving[1]).before;
    return of_other_lanes + staying[1] + (turn == 0 ? staying[0] : leaving[0]) +
           whole_decay * through_chunk;
  }

  template <int parts>
  LOCKSTEP_ON_GPU static float total(const Array<ByToken, parts>& terms, int token) {
    float sum = 0;
    LOCKSTEP_UNROLL
    for (int part = 0; part < parts; ++part) sum += terms[part][token];
    return sum;
  }
};

}  // namespace lockstep::gpu::delta
