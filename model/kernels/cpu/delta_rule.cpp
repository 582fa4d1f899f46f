// The gated delta rule in chunks, so that nearly all of its work is matrix products in cache. One
// thread takes a row's key head, with all the value heads that share it.
//
// Within a chunk, fade[i][j] is the decay from token j to token i. The writes U then solve
// (1 + A) U = strength (V - from_start K S), where A = strength fade K transpose(K) below the
// diagonal.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "model/kernels/cpu/packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr Index chunk = DeltaRule::chunk;
using ByToken = std::array<float, chunk>;

/// Smaller decays count as zero, which keeps slow subnormals out of the products.
HWY_INLINE float flushed(float decay) { return decay < 0x1p-48F ? 0 : decay; }

/// Hands out fp32 tiles of the thread's scratch memory. Their rows have room for whole vectors.
class Tiles {
 public:
  explicit Tiles(Index states)
      : staging_(thread_scratch(staging_floats + (most_tiles + states) * tile_floats)),
        next_(staging_ + staging_floats) {}

  Matrix take(Index rows, Index columns) {
    const Index stride = (ceil_div(columns, strip_width) | 1) * strip_width;
    return {std::exchange(next_, next_ + rows * stride), DType::fp32, rows, columns, stride};
  }

  /// A copy with each row times `factor(row)`, and zeros after its end.
  template <class Factor>
  Matrix scaled(const Matrix& source, const Factor& factor) {
    const Matrix tile = take(source.rows, source.columns);
    for (Index i = 0; i < tile.rows; ++i) {
      float* row = tile.floats(i);
      scale_row(read_row(source, i, row), factor(i), tile.columns, row);
      std::fill(row + tile.columns, row + round_up(tile.columns, strip_width), 0.0F);
    }
    return tile;
  }

  Matrix copied(const Matrix& source, float factor = 1) {
    return scaled(source, [factor](Index /*row*/) { return factor; });
  }

  Matrix turned(const Matrix& source) {
    const Matrix tile = take(source.columns, source.rows);
    turn_into(source, staging_, tile);
    return tile;
  }

  Matrix product(const Operand& a, const Matrix& b) {
    const Matrix tile = take(a.rows(), b.columns);
    multiply_in_cache(a, b, {}, tile);
    return tile;
  }

 private:
  static constexpr Index most_tiles = 32;
  static constexpr Index tile_floats =
      DeltaShape::most_head_size * (DeltaShape::most_head_size + strip_width);

  float* staging_;
  float* next_;
};

HWY_INLINE void add_product(const Operand& a, const Matrix& b, const Matrix& sums) {
  multiply_in_cache(a, b, sums, sums);
}

HWY_INLINE void add_scaled(const float* row, float factor, Index count, float* sums) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(hn::MulAdd(splat(factor), at.load(row), at.load(sums)), sums);
  });
}

void scale_tile(const Matrix& tile, float factor) {
  for (Index i = 0; i < tile.rows; ++i)
    scale_row(tile.floats(i), factor, tile.columns, tile.floats(i));
}

/// x = x + links x in place, where `links` is strictly lower triangular; or with its transpose.
void substitute(const Matrix& links, bool is_transposed, const Matrix& x) {
  const Index size = x.rows;
  for (Index done = 0; done < size; done += register_rows) {
    const Index count = std::min<Index>(register_rows, size - done);
    const Index first = is_transposed ? size - done - count : done;
    const Index solved = is_transposed ? size - done : 0;
    if (done > 0) {
      add_product(is_transposed
                      ? transposed(links.row_range(solved, done).column_range(first, count))
                      : plain(links.row_range(first, count).column_range(0, done)),
                  x.row_range(solved, done), x.row_range(first, count));
    }
    const auto place = [&](Index turn) {
      return first + (is_transposed ? count - 1 - turn : turn);
    };
    for (Index turn = 1; turn < count; ++turn) {
      for (Index earlier = 0; earlier < turn; ++earlier) {
        const Index i = place(turn);
        const Index j = place(earlier);
        add_scaled(x.floats(j), is_transposed ? links.floats(j)[i] : links.floats(i)[j], x.columns,
                   x.floats(i));
      }
    }
  }
}

/// What the value heads of a key head share in a chunk.
struct KeyChunk {
  Index first, count;
  Matrix q, k;
  Matrix qk, kk;

  KeyChunk(const DeltaRule& a, Tiles& tiles, Index head, Index start, Index end)
      : first(start),
        count(std::min(chunk, end - start)),

        q(tiles.copied(own(a.queries, head, a.shape.key_size), a.query_scale())),
        k(tiles.copied(own(a.keys, head, a.shape.key_size), a.key_scale())) {
    const Matrix turned_k = tiles.turned(k);
    qk = tiles.product(plain(q), turned_k);
    kk = tiles.product(plain(k), turned_k);
  }

  Matrix own(const Matrix& all, Index head, Index size) const {
    return all.row_range(first, count).column_range(head * size, size);
  }
};

/// A value head's chunk, solved for the state at its start.
struct ValueChunk {
  std::array<DeltaGates, chunk> gates;
  ByToken from_start;
  Matrix fade;
  Matrix links;  ///< Minus A.
  Matrix scores;
  Matrix errors;  ///< V - from_start K S.
  Matrix writes;

  ValueChunk(const DeltaRule& a, Tiles& tiles, const KeyChunk& keys, Index head,
             const Matrix& state)
      : fade(tiles.take(keys.count, keys.count)),
        links(tiles.take(keys.count, keys.count)),
        scores(tiles.take(keys.count, keys.count)),
        errors(tiles.copied(keys.own(a.values, head, a.shape.value_size))) {
    const Index count = keys.count;
    const Matrix recalled = tiles.product(plain(keys.k), state);
    for (Index i = 0; i < count; ++i) {
      gates[i] = a.gates(keys.first + i, head);
      const float decay = flushed(std::exp(gates[i].log_decay));
      from_start[i] = flushed(i == 0 ? decay : decay * from_start[i - 1]);
      float* HWY_RESTRICT line = fade.floats(i);
      for (Index j = 0; j < i; ++j) line[j] = flushed(decay * fade.floats(i - 1)[j]);
      std::fill(line + i, line + count, 0.0F);
      const float strength = gates[i].strength;
      for (Index j = 0; j < count; ++j)
        links.floats(i)[j] = -strength * line[j] * keys.kk.floats(i)[j];
      line[i] = 1;
      for (Index j = 0; j < count; ++j) scores.floats(i)[j] = line[j] * keys.qk.floats(i)[j];
      add_scaled(recalled.floats(i), -from_start[i], errors.columns, errors.floats(i));
    }
    writes = tiles.scaled(errors, [&](Index i) { return gates[i].strength; });
    substitute(links, false, writes);
  }

  float to_end(Index i) const { return fade.floats(fade.rows - 1)[i]; }
  float whole_decay() const { return from_start[fade.rows - 1]; }
};

/// A state for each value head of a key head, all zeros.
std::vector<Matrix> zero_states(const DeltaShape& shape, Tiles& tiles) {
  std::vector<Matrix> states(shape.heads_per_key());
  for (Matrix& state : states) {
    state = tiles.take(shape.key_size, shape.value_size);
    std::fill(state.floats(), state.floats(state.rows), 0.0F);
  }
  return states;
}

Matrix state_at(const DeltaShape& shape, float* memory) {
  return Matrix::dense(memory, DType::fp32, shape.key_size, shape.value_size);
}

void copy_tile(const Matrix& from, const Matrix& to) {
  for (Index i = 0; i < from.rows; ++i) write_row(from.floats(i), to, i);
}

void advance(const DeltaRule& a, Tiles tiles, const KeyChunk& keys, Index head,
             const Matrix& state) {
  const ValueChunk own(a, tiles, keys, head, state);
  const Matrix output = tiles.product(plain(keys.q), state);
  for (Index i = 0; i < keys.count; ++i) {
    scale_row(output.floats(i), own.from_start[i], output.columns, output.floats(i));
  }
  add_product(plain(own.scores), own.writes, output);
  copy_tile(output, keys.own(a.output, head, a.shape.value_size));
  scale_tile(state, own.whole_decay());
  add_product(transposed(tiles.scaled(keys.k, [&](Index i) { return own.to_end(i); })), own.writes,
              state);
}

void scan_forward(const DeltaRule& a, Index row, Index key_head) {
  const DeltaShape& shape = a.shape;
  Tiles lasting(shape.heads_per_key());
  const std::vector<Matrix> states = zero_states(shape, lasting);
  const Index start = a.rows.starts[row];
  const Index end = a.rows.starts[row + 1];
  for (Index first = start; first < end; first += chunk) {
    Tiles tiles = lasting;
    const KeyChunk keys(a, tiles, key_head, first, end);
    for (Index member = 0; member < shape.heads_per_key(); ++member) {
      const Index head = key_head * shape.heads_per_key() + member;
      const Matrix& state = states[member];
      const auto carried = [&] {
        return state_at(shape, a.carried.of_row(row) + head * shape.state_size());
      };
      if (first == start && a.carried.continues) copy_tile(carried(), state);
      if (first > start && !a.chunk_states.empty())
        copy_tile(state, state_at(shape, a.state_before(first, head)));
      advance(a, tiles, keys, head, state);
      if (first + chunk >= end && !a.carried.states.empty()) copy_tile(state, carried());
    }
  }
}

/// The backward pass of one value head's chunk.
class ChunkGradients {
 public:
  /// `d_state` is the gradient of the state at the chunk's end.
  ChunkGradients(const DeltaRule& a, const DeltaGradients& d, const Tiles& tiles,
                 const KeyChunk& keys, Index head, const Matrix& state, const Matrix& d_state)
      : d_(d),
        tiles_(tiles),
        keys_(keys),
        head_(head),
        state_(state),
        d_state_(d_state),
        own_(a, tiles_, keys, head, state),
        d_output_(tiles_.copied(keys.own(d.output, head, state.columns))) {}

  /// Adds to the gradients of the chunk's queries and keys, and moves `d_state` to its start.
  void run(const Matrix& d_queries, const Matrix& d_keys) {
    const auto to_end = [&](Index i) { return own_.to_end(i); };
    const Matrix d_writes = tiles_.product(transposed(own_.scores), d_output_);
    add_product(plain(tiles_.scaled(keys_.k, to_end)), d_state_, d_writes);
    substitute(own_.links, true, d_writes);
    const Matrix d_values =
        tiles_.scaled(d_writes, [&](Index i) { return own_.gates[i].strength; });
    copy_tile(d_values, keys_.own(d_.values, head_, d_values.columns));

    const Matrix turned_writes = tiles_.turned(own_.writes);
    const Matrix d_qk = tiles_.product(plain(d_output_), turned_writes);
    const Matrix d_kk = tiles_.product(plain(d_writes), turned_writes);
    through_fades(d_writes, d_qk, d_kk);

    const Matrix of_queries = tiles_.scaled(d_output_, [&](Index i) { return own_.from_start[i]; });
    const Matrix of_keys = tiles_.scaled(d_values, [&](Index i) { return -own_.from_start[i]; });
    const Matrix turned_state = tiles_.turned(state_);
    const auto as_reader = [&](const Matrix& of_scores, const Matrix& of_state) HWY_ATTR {
      const Matrix sum = tiles_.product(plain(of_scores), keys_.k);
      add_product(plain(of_state), turned_state, sum);
      return sum;
    };
    const Matrix dq = as_reader(d_qk, of_queries);
    const Matrix dk_reading = as_reader(d_kk, of_keys);
    const Matrix dk_writing = tiles_.product(transposed(d_qk), keys_.q);
    add_product(transposed(d_kk), keys_.k, dk_writing);
    add_product(plain(tiles_.scaled(own_.writes, to_end)), tiles_.turned(d_state_), dk_writing);

    scale_tile(d_state_, own_.whole_decay());
    add_product(transposed(keys_.q), of_queries, d_state_);
    add_product(transposed(keys_.k), of_keys, d_state_);
    store_gates(dq, dk_reading, dk_writing);
    for (Index i = 0; i < keys_.count; ++i) {
      add_scaled(dq.floats(i), 1, dq.columns, d_queries.floats(i));
      add_scaled(dk_reading.floats(i), 1, dq.columns, d_keys.floats(i));
      add_scaled(dk_writing.floats(i), 1, dq.columns, d_keys.floats(i));
    }
  }

 private:
  /// Turns the gradients of the scores and the links into those of the products of heads.
  void through_fades(const Matrix& d_writes, const Matrix& d_qk, const Matrix& d_kk) {
    for (Index i = 0; i < keys_.count; ++i) {
      const float* fade = own_.fade.floats(i);
      float* HWY_RESTRICT of_scores = d_qk.floats(i);
      float* HWY_RESTRICT of_links = d_kk.floats(i);
      for (Index j = 0; j < keys_.count; ++j) {
        of_scores[j] *= fade[j];
        of_links[j] *= -fade[j];
      }
      of_links[i] = 0;
      d_strengths_[i] = dot(d_writes.floats(i), own_.errors.floats(i), d_writes.columns) +
                        dot(of_links, keys_.kk.floats(i), keys_.count);
      scale_row(of_links, own_.gates[i].strength, keys_.count, of_links);
    }
  }

  /// A decay weakens the later reads of the earlier writes, so its gradient is a running sum.
  void store_gates(const Matrix& dq, const Matrix& dk_reading, const Matrix& dk_writing) const {
    double d_log_decay = 0;
    for (Index i = 0; i < state_.rows; ++i) {
      d_log_decay += dot(state_.floats(i), d_state_.floats(i), state_.columns);
    }
    for (Index i = 0; i < keys_.count; ++i) {
      d_.store_gates(keys_.first + i, head_, own_.gates[i], static_cast<float>(d_log_decay),
                     d_strengths_[i]);
      d_log_decay += dot(keys_.k.floats(i), dk_writing.floats(i), dq.columns);
      d_log_decay -= dot(keys_.k.floats(i), dk_reading.floats(i), dq.columns);
      d_log_decay -= dot(keys_.q.floats(i), dq.floats(i), dq.columns);
    }
  }

  const DeltaGradients& d_;
  Tiles tiles_;
  const KeyChunk& keys_;
  Index head_;
  Matrix state_, d_state_;
  ValueChunk own_;
  Matrix d_output_;
  ByToken d_strengths_{};
};

void scan_backward(const DeltaRule& a, const DeltaGradients& d, Index row, Index key_head) {
  const DeltaShape& shape = a.shape;
  Tiles lasting(2 * shape.heads_per_key());
  const std::vector<Matrix> d_states = zero_states(shape, lasting);
  const Matrix zeros = zero_states(shape, lasting).front();
  const Index start = a.rows.starts[row];
  const Index end = a.rows.starts[row + 1];
  for (Index first = start + round_up(end - start, chunk) - chunk; first >= start; first -= chunk) {
    Tiles tiles = lasting;
    const KeyChunk keys(a, tiles, key_head, first, end);
    const Matrix sums = tiles.take(2 * keys.count, shape.key_size);
    std::fill(sums.floats(), sums.floats(sums.rows), 0.0F);
    const Matrix d_queries = sums.row_range(0, keys.count);
    const Matrix d_keys = sums.row_range(keys.count, keys.count);
    for (Index member = 0; member < shape.heads_per_key(); ++member) {
      const Index head = key_head * shape.heads_per_key() + member;
      Tiles own = tiles;
      const Matrix state =
          first == start ? zeros : own.copied(state_at(shape, a.state_before(first, head)));
      ChunkGradients(a, d, own, keys, head, state, d_states[member]).run(d_queries, d_keys);
    }
    scale_tile(d_queries, a.query_scale());
    scale_tile(d_keys, a.key_scale());
    copy_tile(d_queries, keys.own(d.queries, key_head, shape.key_size));
    copy_tile(d_keys, keys.own(d.keys, key_head, shape.key_size));
  }
}

void delta_rule(const ExecSpace& space, const DeltaRule& a) {
  const Index heads = a.shape.key_heads;
  run_tasks(space, "delta_rule", a.rows.count * heads,
            [&](Index index) HWY_ATTR { scan_forward(a, index / heads, index % heads); });
}

void delta_rule_backward(const ExecSpace& space, const DeltaRule& a, const DeltaGradients& d) {
  const Index heads = a.shape.key_heads;
  run_tasks(space, "delta_rule_backward", a.rows.count * heads,
            [&](Index index) HWY_ATTR { scan_backward(a, d, index / heads, index % heads); });
}

void install(Kernels& kernels) {
  kernels.delta_rule = delta_rule;
  kernels.delta_rule_backward = delta_rule_backward;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_delta_rule(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
