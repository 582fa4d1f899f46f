// The gated delta rule token by token, cut so that no two threads share a sum.
#pragma once

#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {

/// What the scans have in common. A `Line` is one row or column of a head's state, or of the
/// state's gradient. It offers `scale`, and `dot` and `add` with the token's vectors.
struct DeltaScan {
  DeltaRule a;
  DeltaGradients d = {};

  /// The parts of a token's scratch memory for a head. The last three are by element of a key.
  struct Notes {
    float *errors, *d_writes;
    float *d_queries, *d_keys, *d_log_decays;
  };

  LOCKSTEP_INLINE Notes notes(Index token, Index head) const {
    const Index keys = a.shape.key_size;
    const Index values = a.shape.value_size;
    float* first = d.scratch.floats(token) + head * (2 * values + 3 * keys);
    float* of_keys = first + 2 * values;
    return {first, first + values, of_keys, of_keys + keys, of_keys + 2 * keys};
  }

  LOCKSTEP_INLINE float key(Index token, Index head, Index i) const {
    return a.keys.load(token, head / a.shape.heads_per_key() * a.shape.key_size + i) *
           a.key_scale();
  }
  LOCKSTEP_INLINE float query(Index token, Index head, Index i) const {
    return a.queries.load(token, head / a.shape.heads_per_key() * a.shape.key_size + i) *
           a.query_scale();
  }
  LOCKSTEP_INLINE Index value_column(Index head, Index j) const {
    return head * a.shape.value_size + j;
  }
};

/// Where a line is in its scan.
struct ScanPlace {
  Index row, head, line;
  Index token, position;
  bool is_last;  ///< Of its row.
  float decay, strength;

  LOCKSTEP_INLINE bool starts_chunk() const { return position % DeltaRule::chunk == 0; }
};

/// Its lines are the columns of a state.
struct ColumnScan : DeltaScan {
  /// With one copy of the keys, a GPU would hold them between their uses, in registers that the
  /// line needs.
  enum Vectors { keys, keys_to_add, queries, vector_count };
  LOCKSTEP_INLINE Index lines() const { return a.shape.value_size; }
  LOCKSTEP_INLINE Index length() const { return a.shape.key_size; }
  LOCKSTEP_INLINE float element(int vector, Index token, Index head, Index i) const {
    return vector == queries ? query(token, head, i) : key(token, head, i);
  }
};

/// The forward pass. For a backward pass it only notes what each token found wrong in the state.
struct OutputScan : ColumnScan {
  static constexpr bool is_reversed = false;

  template <class Line>
  LOCKSTEP_INLINE void step(const ScanPlace& at, Line& state) const {
    const bool only_notes = !d.scratch.empty();
    const Index carried_at = at.head * a.shape.state_size() + at.line;
    if (at.position == 0 && a.carried.continues)
      state.load(a.carried.of_row(at.row) + carried_at, lines());
    if (at.position > 0 && at.starts_chunk() && !only_notes && !a.chunk_states.empty())
      state.store(a.state_before(at.token, at.head) + at.line, lines());
    state.scale(at.decay);
    const Index column = value_column(at.head, at.line);
    const float error = a.values.load(at.token, column) - state.dot(keys);
    state.add(keys_to_add, at.strength * error);
    if (only_notes) {
      notes(at.token, at.head).errors[at.line] = error;
      return;
    }
    a.output.store(at.token, column, state.dot(queries));
    if (at.is_last && !a.carried.states.empty())
      state.store(a.carried.of_row(at.row) + carried_at, lines());
  }
};

struct ValueGradientScan : ColumnScan {
  static constexpr bool is_reversed = true;

  template <class Line>
  LOCKSTEP_INLINE void step(const ScanPlace& at, Line& gradient) const {
    const Index column = value_column(at.head, at.line);
    gradient.add(queries, d.output.load(at.token, column));
    const float d_write = notes(at.token, at.head).d_writes[at.line] = gradient.dot(keys);
    d.values.store(at.token, column, at.strength * d_write);
    gradient.add(keys_to_add, -at.strength * d_write);
    gradient.scale(at.decay);
  }
};

/// Its lines are the rows of a state, which the notes of the columns make independent too.
struct RowScan : DeltaScan {
  enum Vectors { errors, d_writes, d_outputs, vector_count };
  LOCKSTEP_INLINE Index lines() const { return a.shape.key_size; }
  LOCKSTEP_INLINE Index length() const { return a.shape.value_size; }
  LOCKSTEP_INLINE float element(int vector, Index token, Index head, Index j) const {
    if (vector == d_outputs) return d.output.load(token, value_column(head, j));
    return (vector == errors ? notes(token, head).errors : notes(token, head).d_writes)[j];
  }
};

/// The gradients of what reads the state: the query, and the key as it finds the error.
struct ReadGradientScan : RowScan {
  static constexpr bool is_reversed = false;

  template <class Line>
  LOCKSTEP_INLINE void step(const ScanPlace& at, Line& state) const {
    const Notes own = notes(at.token, at.head);
    state.scale(at.decay);
    own.d_keys[at.line] = -at.strength * state.dot(d_writes);
    state.add(errors, at.strength * key(at.token, at.head, at.line));
    own.d_queries[at.line] = state.dot(d_outputs);
  }
};

/// The gradients of the key as it writes, and of the decay. A decay weakens the later reads of the
/// earlier writes, so its gradient is a running sum of those two. Each chunk starts it afresh from
/// the saved state, so that rounding cannot build up.
struct WriteGradientScan : RowScan {
  static constexpr bool is_reversed = true;

  template <class Line>
  LOCKSTEP_INLINE void step(const ScanPlace& at, Line& gradient) const {
    const Notes own = notes(at.token, at.head);
    const float k = key(at.token, at.head, at.line);
    const float q = query(at.token, at.head, at.line);
    gradient.add(d_outputs, q);
    const float of_write = at.strength * gradient.dot(errors);
    gradient.add(d_writes, -at.strength * k);
    gradient.scale(at.decay);
    gradient.running += q * own.d_queries[at.line] + k * (own.d_keys[at.line] - of_write);
    own.d_keys[at.line] += of_write;
    if (at.starts_chunk()) {
      gradient.running =
          at.position == 0
              ? 0
              : gradient.dot_with(a.state_before(at.token, at.head) + at.line * length());
    }
    own.d_log_decays[at.line] = gradient.running;
  }
};

/// For each element of the keys, the sum over the value heads that share it.
struct SumKeyGradients : DeltaScan {
  LOCKSTEP_INLINE void operator()(Index token, Index column) const {
    const Index first = column / a.shape.key_size * a.shape.heads_per_key();
    float d_query = 0;
    float d_key = 0;
    for (Index head = first; head < first + a.shape.heads_per_key(); ++head) {
      d_query += notes(token, head).d_queries[column % a.shape.key_size];
      d_key += notes(token, head).d_keys[column % a.shape.key_size];
    }
    d.queries.store(token, column, d_query * a.query_scale());
    d.keys.store(token, column, d_key * a.key_scale());
  }
};

struct SumGateGradients : DeltaScan {
  LOCKSTEP_INLINE void operator()(Index token, Index head) const {
    const Notes own = notes(token, head);
    float d_log_decay = 0;
    float d_strength = 0;
    for (Index i = 0; i < a.shape.key_size; ++i) d_log_decay += own.d_log_decays[i];
    for (Index j = 0; j < a.shape.value_size; ++j) d_strength += own.d_writes[j] * own.errors[j];
    d.store_gates(token, head, a.gates(token, head), d_log_decay, d_strength);
  }
};

/// `Scanner::run(space, scan)` takes every line of every head along every row.
/// `Scanner::sum(space, tokens, columns, body)` calls the body for each token and column.
template <class Scanner>
void scan_backward(const ExecSpace& space, const DeltaRule& a, const DeltaGradients& d) {
  const DeltaScan both{a, d};
  Scanner::run(space, OutputScan{{both}});
  Scanner::run(space, ValueGradientScan{{both}});
  Scanner::run(space, ReadGradientScan{{both}});
  Scanner::run(space, WriteGradientScan{{both}});
  Scanner::sum(space, a.keys.rows, a.shape.key_width(), SumKeyGradients{both});
  Scanner::sum(space, a.keys.rows, a.shape.value_heads, SumGateGradients{both});
}

}  // namespace lockstep::portable
