// Attention with a thread per token and head. Scores are recomputed, never stored.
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

LOCKSTEP_INLINE float score(const Attention& a, Head query, Head key) {
  return dot(a.head_size, a.queries, query, a.keys, key) * a.scale();
}

LOCKSTEP_INLINE float probability(const Attention& a, Head query, Head key) {
  return expf(score(a, query, key) - a.log_sums.load(query.column / a.head_size, query.token));
}

/// The gradient of a score, less the factor of its probability.
LOCKSTEP_INLINE float surprise(const Attention& a, const AttentionGradients& d, Head query,
                               Head key) {
  return dot(a.head_size, d.output, query, a.values, key) -
         d.scratch.load(query.token, query.column / a.head_size);
}

LOCKSTEP_INLINE Head query_at(const Attention& a, Index index) {
  return {index / a.heads(), index % a.heads() * a.head_size};
}

LOCKSTEP_INLINE Head first_key_of(const Attention& a, Head query) {
  return {a.row_starts[row_of(a.row_starts, a.rows, query.token)],
          query.column / a.head_size / a.heads_per_key() * a.head_size};
}

void attention(const ExecSpace& space, const Attention& arguments) {
  const Attention a = arguments;
  for_each_index(
      space, "attention", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Head query = query_at(a, index);
        float highest = -INFINITY;
        for (Head key = first_key_of(a, query); key.token <= query.token; ++key.token) {
          highest = fmaxf(highest, score(a, query, key));
        }
        float sum = 0;
        HeadSum output(a.head_size);
        for (Head key = first_key_of(a, query); key.token <= query.token; ++key.token) {
          const float weight = expf(score(a, query, key) - highest);
          sum += weight;
          output.add(weight, a.values, key);
        }
        output.store(1 / sum, a.output, query);
        a.log_sums.store(index % a.heads(), query.token, highest + logf(sum));
      });
}

void attention_backward(const ExecSpace& space, const Attention& arguments,
                        const AttentionGradients& gradients) {
  const Attention a = arguments;
  const AttentionGradients d = gradients;
  for_each_index(
      space, "attention_backward.queries", a.queries.rows * a.heads(), KOKKOS_LAMBDA(Index index) {
        const Head query = query_at(a, index);
        d.scratch.store(query.token, index % a.heads(),
                        dot(a.head_size, d.output, query, a.output, query));
        HeadSum sum(a.head_size);
        for (Head key = first_key_of(a, query); key.token <= query.token; ++key.token) {
          sum.add(probability(a, query, key) * surprise(a, d, query, key), a.keys, key);
        }
        sum.store(a.scale(), d.queries, query);
      });
  const Index key_heads = a.keys.columns / a.head_size;
  for_each_index(
      space, "attention_backward.keys", a.keys.rows * key_heads, KOKKOS_LAMBDA(Index index) {
        const Head key{index / key_heads, index % key_heads * a.head_size};
        const Index row_end = a.row_starts[row_of(a.row_starts, a.rows, key.token) + 1];
        HeadSum key_sum(a.head_size);
        HeadSum value_sum(a.head_size);
        for (Index member = 0; member < a.heads_per_key(); ++member) {
          const Index column = key.column * a.heads_per_key() + member * a.head_size;
          for (Head query{key.token, column}; query.token < row_end; ++query.token) {
            const float weight = probability(a, query, key);
            key_sum.add(weight * surprise(a, d, query, key), a.queries, query);
            value_sum.add(weight, d.output, query);
          }
        }
        key_sum.store(a.scale(), d.keys, key);
        value_sum.store(1, d.values, key);
      });
}

}  // namespace

void install_attention(Kernels& kernels) {
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
}

}  // namespace lockstep::portable
