// Attention with a thread per token and head. Scores are recomputed, never stored.
#include "model/kernels/attention_sample.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

/// One head of one token.
struct Head {
  Index token;
  Index column;
};

/// A thread's running sum of heads.
class HeadSum {
 public:
  LOCKSTEP_INLINE explicit HeadSum(Index size) : size_(size) {}

  LOCKSTEP_INLINE void add(float factor, const Matrix& matrix, Head head) {
    for (Index i = 0; i < size_; ++i) sum_[i] += factor * matrix.load(head.token, head.column + i);
  }

  LOCKSTEP_INLINE void store(float factor, const Matrix& matrix, Head head) const {
    for (Index i = 0; i < size_; ++i) matrix.store(head.token, head.column + i, factor * sum_[i]);
  }

 private:
  Index size_;
  float sum_[max_head_size] = {};  // NOLINT(modernize-avoid-c-arrays): also device code
};

LOCKSTEP_INLINE float dot(Index size, const Matrix& a, Head x, const Matrix& b, Head y) {
  float sum = 0;
  for (Index i = 0; i < size; ++i) {
    sum += a.load(x.token, x.column + i) * b.load(y.token, y.column + i);
  }
  return sum;
}

/// The tokens of a row, and what its heads make of each other.
struct Row {
  const Attention& a;
  Index start, length;

  LOCKSTEP_INLINE static Row of(const Attention& a, Index token) {
    const Index row = row_of(a.row_starts, a.rows, token);
    return {a, a.row_starts[row], a.row_starts[row + 1] - a.row_starts[row]};
  }

  LOCKSTEP_INLINE Index number_of(Head query) const { return query.column / a.head_size; }
  LOCKSTEP_INLINE Head first_key(Head query) const {
    return {start + a.mask.first_key(query.token - start),
            number_of(query) / a.heads_per_key() * a.head_size};
  }
  LOCKSTEP_INLINE Index last_key(Head query) const {
    return start + a.mask.last_key(query.token - start, length);
  }

  LOCKSTEP_INLINE float score(Head query, Head key) const {
    if (a.mask.skips(number_of(query), query.token - start, key.token - start)) return -INFINITY;
    return capped(query, key).value;
  }

  LOCKSTEP_INLINE Sloped capped(Head query, Head key) const {
    return capped_score(dot(a.head_size, a.queries, query, a.keys, key) * a.scale(), a.score_cap);
  }
  LOCKSTEP_INLINE float probability(Head query, Head key) const {
    return expf(score(query, key) - a.log_sums.load(number_of(query), query.token));
  }
  LOCKSTEP_INLINE float kept(Head query, Head key) const {
    if (!a.dropout.is_on()) return 1;
    return a.dropout.mask(query.token, number_of(query)).factor(key.token - start);
  }
  /// The gradient of a score, less the factor of its probability.
  LOCKSTEP_INLINE float surprise(const AttentionGradients& d, Head query, Head key) const {
    const float slope = kept(query, key) * dot(a.head_size, d.output, query, a.values, key) -
                        d.scratch.load(query.token, number_of(query));
    return a.score_cap > 0 ? slope * capped(query, key).slope : slope;
  }
};

LOCKSTEP_INLINE Head query_at(const Attention& a, Index index) {
  return {index / a.heads(), index % a.heads() * a.head_size};
}

void attention(const ExecSpace& space, const Attention& arguments) {
  const Attention a = arguments;
  for_each_index(
      space, "attention", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Head query = query_at(a, index);
        const Row row = Row::of(a, query.token);
        float highest = -INFINITY;
        for (Head key = row.first_key(query); key.token <= row.last_key(query); ++key.token) {
          highest = fmaxf(highest, row.score(query, key));
        }
        float sum = 0;
        HeadSum output(a.head_size);
        for (Head key = row.first_key(query); key.token <= row.last_key(query); ++key.token) {
          const float weight = expf(row.score(query, key) - highest);
          sum += weight;
          output.add(weight * row.kept(query, key), a.values, key);
        }
        output.store(1 / sum, a.output, query);
        a.log_sums.store(index % a.heads(), query.token, highest + logf(sum));
      });
}

/// What `Row::surprise` takes from the scratch memory.
void store_mean_gradients(const ExecSpace& space, const Attention& arguments,
                          const AttentionGradients& gradients) {
  const Attention a = arguments;
  const AttentionGradients d = gradients;
  for_each_index(
      space, "attention_backward.means", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Head query = query_at(a, index);
        d.scratch.store(query.token, index % a.heads(),
                        dot(a.head_size, d.output, query, a.output, query));
      });
}

void attention_backward(const ExecSpace& space, const Attention& arguments,
                        const AttentionGradients& gradients) {
  const Attention a = arguments;
  const AttentionGradients d = gradients;
  store_mean_gradients(space, a, d);
  for_each_index(
      space, "attention_backward.queries", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Head query = query_at(a, index);
        const Row row = Row::of(a, query.token);
        HeadSum sum(a.head_size);
        for (Head key = row.first_key(query); key.token <= row.last_key(query); ++key.token) {
          sum.add(row.probability(query, key) * row.surprise(d, query, key), a.keys, key);
        }
        sum.store(a.scale(), d.queries, query);
      });
  const Index key_heads = a.keys.columns / a.head_size;
  for_each_index(
      space, "attention_backward.keys", a.keys.rows * key_heads, KOKKOS_LAMBDA(Index index) {
        const Head key{index / key_heads, index % key_heads * a.head_size};
        const Row row = Row::of(a, key.token);
        const Index first = row.start + a.mask.first_query(key.token - row.start);
        const Index last = row.start + a.mask.last_query(key.token - row.start, row.length);
        HeadSum key_sum(a.head_size);
        HeadSum value_sum(a.head_size);
        for (Index member = 0; member < a.heads_per_key(); ++member) {
          const Index column = key.column * a.heads_per_key() + member * a.head_size;
          for (Head query{first, column}; query.token <= last; ++query.token) {
            const float weight = row.probability(query, key);
            key_sum.add(weight * row.surprise(d, query, key), a.queries, query);
            value_sum.add(weight * row.kept(query, key), d.output, query);
          }
        }
        key_sum.store(a.scale(), d.keys, key);
        value_sum.store(1, d.values, key);
      });
}

void cached_attention(const ExecSpace& space, const CachedAttention& arguments) {
  const CachedAttention a = arguments;
  for_each_index(
      space, "cached_attention", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Index head = index % a.heads();
        const Head query{index / a.heads(), head * a.head_size};
        const Index own = a.positions[query.token];
        const auto key_at = [&](Index position) {
          return Head{a.slots[query.token] - own + position, a.key_column(head)};
        };
        const auto score = [&](Index position) {
          if (a.mask.skips(head, own, position)) return -INFINITY;
          const float product = dot(a.head_size, a.queries, query, a.keys, key_at(position));
          return capped_score(product * a.scale(), a.score_cap).value;
        };
        const float sink = a.sinks.empty() ? -INFINITY : a.sinks.load(0, head);
        float highest = sink;
        for (Index i = a.mask.first_key(own); i <= own; ++i) highest = fmaxf(highest, score(i));
        float sum = expf(sink - highest);
        HeadSum output(a.head_size);
        for (Index i = a.mask.first_key(own); i <= own; ++i) {
          const float weight = expf(score(i) - highest);
          sum += weight;
          output.add(weight, a.values, key_at(i));
        }
        output.store(1 / sum, a.output, query);
      });
}

void add_sinks(const ExecSpace& space, const Sinks& given) {
  const Sinks of = given;
  const Index heads = of.logits.columns;
  for_each_index(
      space, "add_sinks", of.shares.rows * heads, KOKKOS_LAMBDA(Index index) {
        const Index token = index / heads;
        const Index head = index % heads;
        const float sink = of.logits.load(0, head);
        float& log_sum = of.log_sums.floats(head)[token];
        of.shares.store(token, head, logistic(log_sum - sink));
        of.slopes.store(token, head, -logistic(sink - log_sum));
        log_sum = fmaxf(log_sum, sink) + log1pf(expf(-fabsf(log_sum - sink)));
      });
}

/// One piece of one sum of an `AttentionSample`.
struct SampledSum {
  Attention a;
  AttentionGradients d;
  AttentionSample sample;

  LOCKSTEP_INLINE void operator()(Index index) const {
    using Sample = AttentionSample;
    const Index piece = index % sample.pieces;
    const Index head = index / sample.pieces % a.heads();
    const Head own{sample.tokens[index / sample.pieces / a.heads()], head * a.head_size};
    const Row row = Row::of(a, own.token);
    const bool is_key = sample.result >= Sample::key_gradient;
    const Index position = own.token - row.start;
    const Index first = is_key ? a.mask.first_query(position) : a.mask.first_key(position);
    const Index last =
        is_key ? a.mask.last_query(position, row.length) : a.mask.last_key(position, row.length);
    const Index begin = row.start + first + (last + 1 - first) * piece / sample.pieces;
    const Index end = row.start + first + (last + 1 - first) * (piece + 1) / sample.pieces;

    HeadSum sum(a.head_size);
    float weights = 0;
    float squares = 0;
    for (Index other = begin; other < end; ++other) {
      const Head query{is_key ? other : own.token, own.column};
      const Head key{is_key ? own.token : other, row.first_key(own).column};
      const float weight = sample.result == Sample::output ? expf(row.score(query, key))
                                                           : row.probability(query, key);
      weights += weight;
      squares += weight * weight;
      if (sample.result == Sample::output) {
        sum.add(weight * row.kept(query, key), a.values, key);
      } else if (sample.result == Sample::value_gradient) {
        sum.add(weight * row.kept(query, key), d.output, query);
      } else {
        sum.add(weight * row.surprise(d, query, key), is_key ? a.queries : a.keys,
                is_key ? query : key);
      }
    }
    sum.store(1, sample.sums, {index, 0});
    float* figures = sample.sums.floats(index) + a.head_size;
    figures[Sample::terms] = static_cast<float>(end - begin);
    figures[Sample::weights] = weights;
    figures[Sample::squared_weights] = squares;
  }
};

}  // namespace

void install_attention(Kernels& kernels) {
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
  kernels.cached_attention = cached_attention;
  kernels.add_sinks = add_sinks;
}

}  // namespace lockstep::portable

namespace lockstep {

void sum_attention_sample(const ExecSpace& space, const Attention& attention,
                          const AttentionGradients& gradients, const AttentionSample& sample) {
  if (sample.result == AttentionSample::query_gradient ||
      sample.result == AttentionSample::key_gradient) {
    portable::store_mean_gradients(space, attention, gradients);
  }
  for_each_index(space, "attention.sample", sample.sums.rows,
                 portable::SampledSum{attention, gradients, sample});
}

}  // namespace lockstep
