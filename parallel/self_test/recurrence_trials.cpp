// Kernels that go along a row. Their twins get all tokens of a few columns or of one head.
#include <algorithm>
#include <cmath>

#include "model/kernels/gpu/delta_choice.hpp"
#include "parallel/self_test/checked_kernels.hpp"

namespace lockstep::self_test {
namespace {

void describe_convolution(Trial& trial, Convolution& convolution) {
  auto& [input, weight, positions] = convolution;
  trial.reads("input", input).up_to(2).cut(Follows::nothing, Follows::columns);
  trial.reads("weight", weight).cut(Follows::columns);
}

/// The twin goes token by token, which takes too long for all heads. It gets the last key head,
/// and the others count as scratch memory.
class LastKeyHead {
 public:
  explicit LastKeyHead(const DeltaShape& shape) : key_heads_(shape.key_heads) {}

  Matrix of(const Matrix& all) const {
    const Index width = all.columns / key_heads_;
    return all.column_range(all.columns - width, width);
  }

  void narrow(std::initializer_list<Matrix*> matrices) const {
    for (Matrix* matrix : matrices) *matrix = of(*matrix);
  }

  void narrow(DeltaRule& a) const {
    narrow({&a.queries, &a.keys, &a.values, &a.times, &a.strengths, &a.log_rates, &a.time_biases,
            &a.output, &a.chunk_states, &a.carried.states});
    a.shape = {1, a.shape.heads_per_key(), a.shape.key_size, a.shape.value_size};
  }

  void writes(Trial& trial, const char* name, const Matrix& all, const Tolerance& tolerance) const {
    trial.uses_scratch(all);
    Matrix own = of(all);
    trial.writes(name, own).within(tolerance);
  }

 private:
  Index key_heads_;
};

/// How far the rule's results may be from the twin's.
class RuleTolerances {
 public:
  explicit RuleTolerances(const DeltaRule& a)
      : shape_(a.shape),
        rounds_factors_(native_back_end() != BackEnd::cpu && gpu::delta::suits_tensor_cores(a)) {}

  /// The output, and the gradient of the values: a score times a value.
  Tolerance of_values() const { return allow(key_scale(), of_terms * score() * deviation); }
  /// A key times a value.
  Tolerance of_states() const { return allow(1, of_terms * key_scale() * deviation * deviation); }
  /// The gradient of a score times a query or key, for each value head.
  Tolerance of_keys() const {
    const double of_head = d_score() * deviation * std::pow(key_scale(), 3);
    return allow(key_scale(), of_terms * of_head * std::sqrt(shape_.heads_per_key()));
  }
  /// A score times its gradient, times the slope of a strength or a decay, which is about 1/4.
  Tolerance of_gates() const { return allow(4, of_terms * score() * d_score() / 4); }

 private:
  /// Of a pattern's elements.
  static constexpr double deviation = 0.57735;
  /// With the trial's gates, a token after a run of weak decays sums about four whole terms.
  static constexpr double of_terms = 2;

  double key_scale() const { return 1 / std::sqrt(shape_.key_size); }
  double score() const { return deviation * deviation * key_scale() * key_scale(); }
  double d_score() const { return deviation * deviation * std::sqrt(shape_.value_size); }

  /// The state forgets, so errors do not grow with a row's length. Tensor cores round two factors
  /// of each term to bf16, with a relative deviation of under 2^-9. As in attention, 16 deviations
  /// are allowed. The allowance is large, so it goes by the result's real `size` and not by a
  /// `bound`.
  Tolerance allow(double bound, double size) const {
    const Tolerance of_sums =
        Tolerance::of_sum(16 * (shape_.key_size + shape_.value_size + DeltaRule::chunk), bound);
    if (!rounds_factors_) return of_sums;
    return {of_sums.spread + 16 * std::sqrt(2) * 0x1p-9, size};
  }

  DeltaShape shape_;
  bool rounds_factors_;
};

void describe_rule(Trial& trial, DeltaRule& a) {
  auto& [shape, queries, keys, values, times, strengths, log_rates, time_biases, rows, output,
         chunk_states, carried, scratch] = a;
  trial.reads("queries", queries);
  trial.reads("keys", keys);
  trial.reads("values", values);
  // Some tokens then erase the state, and most keep it.
  trial.reads("times", times).up_to(4);
  trial.reads("strengths", strengths).up_to(4);
  // The last head forgets slowly, so that a state which is lost between two chunks shows.
  trial.reads("log_rates", log_rates).pattern.last = -2;
  trial.reads("time_biases", time_biases);
  trial.has("key size", shape.key_size);
  trial.has("rows", rows.count);
  trial.is("continued", carried.continues);
}

}  // namespace

void try_convolve(Trial& trial, Convolution& convolution, Matrix& out) {
  describe_convolution(trial, convolution);
  trial.writes("out", out).cut(Follows::nothing, Follows::columns).within(Tolerance::of_formula(4));
}

// The strips have several columns for each of the input's, so the twin gets the last of those.
void try_convolve_backward(Trial& trial, Convolution& convolution,
                           ConvolutionGradients& gradients) {
  auto& [output, input, strips] = gradients;
  trial.reads("input", convolution.input).up_to(2);
  trial.reads("weight", convolution.weight);
  trial.reads("output_gradient", output);
  const Index first = std::max<Index>(input.columns - 96, 0);
  const Index count = input.columns - first;
  const Index taps = convolution.weight.columns;
  ConvolutionGradients last{output.column_range(first, count), input.column_range(first, count),
                            strips.column_range(first * taps, count * taps)};
  trial.uses_scratch(input);
  trial.uses_scratch(strips);
  trial.writes("input_gradient", last.input).within(Tolerance::of_formula(8));
  trial.writes("strips", last.strips).within(Tolerance::of_sum(2 * Convolution::strip, 16));
  trial.narrow = [&convolution, &gradients, last, first, count](const ExecSpace& /*space*/) {
    convolution.input = convolution.input.column_range(first, count);
    convolution.weight = convolution.weight.row_range(first, count);
    gradients = last;
  };
}

void try_carry_convolution(Trial& trial, Convolution& convolution, RowBounds /*rows*/,
                           Carried& carried, Matrix& out) {
  trial.reads("input", convolution.input);
  trial.reads("weight", convolution.weight);
  trial.updates("states", carried.states);
  if (carried.continues) trial.writes("out", out).within(Tolerance::of_formula(4));
}

void try_delta_rule(Trial& trial, DeltaRule& a) {
  describe_rule(trial, a);
  const LastKeyHead last(a.shape);
  const RuleTolerances tolerances(a);
  last.writes(trial, "output", a.output, tolerances.of_values());
  trial.uses_scratch(a.scratch);
  // Some rows of the chunks' states stay unused. The backward pass shows that the others are right.
  trial.uses_scratch(a.chunk_states);
  const Index before = a.carried.states.columns - last.of(a.carried.states).columns;
  Matrix other_states = a.carried.states.column_range(0, before);
  Matrix own_states = last.of(a.carried.states);
  trial.consumes("other states", other_states);
  trial.updates("states", own_states).within(tolerances.of_states());
  trial.narrow = [&a, last](const ExecSpace& /*space*/) { last.narrow(a); };
}

void try_delta_rule_backward(Trial& trial, DeltaRule& a, DeltaGradients& d) {
  auto& [output, queries, keys, values, times, strengths, log_rates, time_biases, scratch] = d;
  describe_rule(trial, a);
  trial.reads("output_gradient", output);
  trial.uses_scratch(scratch);
  const LastKeyHead last(a.shape);
  const RuleTolerances tolerances(a);
  const Tolerance of_gates = tolerances.of_gates();
  last.writes(trial, "query_gradient", queries, tolerances.of_keys());
  last.writes(trial, "key_gradient", keys, tolerances.of_keys());
  last.writes(trial, "value_gradient", values, tolerances.of_values());
  last.writes(trial, "time_gradient", times, of_gates);
  last.writes(trial, "strength_gradient", strengths, of_gates);
  last.writes(trial, "log_rate_gradient", log_rates, of_gates);
  last.writes(trial, "time_bias_gradient", time_biases, of_gates);
  trial.prepare = [&a](const ExecSpace& space, const Kernels& tuned) {
    tuned.delta_rule(space, a);
  };
  trial.narrow = [&a, &d, last](const ExecSpace& space) {
    last.narrow(a);
    last.narrow({&d.output, &d.queries, &d.keys, &d.values, &d.times, &d.strengths, &d.log_rates,
                 &d.time_biases});
    portable_kernels().delta_rule(space, a);
  };
}

}  // namespace lockstep::self_test
