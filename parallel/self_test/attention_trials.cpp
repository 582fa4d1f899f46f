#include <algorithm>

#include "model/kernels/attention_sample.hpp"
#include "parallel/self_test/checked_kernels.hpp"

namespace lockstep::self_test {
namespace {

/// Of queries, keys, values and the output's gradient. Scores then have a deviation of 4/3.
constexpr float head_magnitude = 2;
constexpr double head_deviation = head_magnitude / 1.7320508;

void describe_mask(Trial& trial, const AttentionMask& mask) {
  const auto& [is_causal, window, block, local_blocks, stride, head_step, shift] = mask;
  trial.is("bidirectional", !is_causal);
  trial.has("window", window);
  trial.has("block", block);
  trial.has("local blocks", local_blocks);
  trial.has("block stride", stride);
  trial.has("head step", head_step);
}

Index pieces_for(const Attention& a) { return std::min<Index>(ceil_div(a.longest_row, 512), 16); }

void describe_attention_inputs(Trial& trial, Attention& a) {
  auto& [queries, keys, values, output, log_sums, head_size, rows, row_starts, longest_row,
         workspace, mask, dropout, row_starts_on_host, is_full, score_cap, has_lone_heads] = a;
  trial.reads("queries", queries).up_to(head_magnitude);
  trial.reads("keys", keys).up_to(head_magnitude);
  trial.reads("values", values).up_to(head_magnitude);
  const Index bytes = has_lone_heads ? 0
                                     : trial.needs().attention_workspace_bytes(
                                           queries.dtype, {rows, queries.rows, longest_row},
                                           {a.heads(), keys.columns / head_size, head_size}, mask);
  trial.uses_scratch(Carver(workspace).array<std::byte>(bytes), bytes / Index{sizeof(float)});
  trial.has("head size", head_size);
  trial.has("rows", rows);
  trial.has("longest row", longest_row);
  trial.is("full", is_full);
  trial.is("with lone heads", has_lone_heads);
  trial.is("capped", score_cap > 0);
  trial.is("with dropout", dropout.is_on());
  describe_mask(trial, mask);
  trial.twin_bytes_per_row =
      a.heads() * pieces_for(a) * (head_size + AttentionSample::figures) * Index{sizeof(float)};
}

/// The portable kernel's results for some tokens, and how far others may be from them.
class AttentionTwin {
 public:
  AttentionTwin(const ExecSpace& space, const Room& room, std::span<const std::int32_t> tokens,
                const Attention& attention, const AttentionGradients& gradients)
      : space_(space), room_(room), tokens_(tokens), a_(attention), d_(gradients) {}

  /// The output and the log sums.
  std::vector<Expectation> forward() const {
    const std::vector<Sum> sums = sums_of(AttentionSample::output, 1);
    Expectation output;
    for (const Sum& sum : sums) {
      const double weights = sum.figure(AttentionSample::weights);
      const double deviation = std::sqrt(sum.figure(AttentionSample::squared_weights)) / weights;
      add(output, sum, 1 / weights, deviation * head_deviation);
    }
    Expectation log_sums;
    for (Index head = 0; head < a_.heads(); ++head) {
      for (Index i = head; i < std::ssize(sums); i += a_.heads()) {
        const double log_sum = std::log(sums[i].figure(AttentionSample::weights));
        log_sums.values.push_back(log_sum);
        // A kernel may add the weights after it has rounded them.
        log_sums.slack.push_back(wide_spread() * (1 + std::abs(log_sum)) + 4 * weight_error());
      }
    }
    return {output, log_sums};
  }

  Expectation gradient(AttentionSample::Result result) const {
    const bool is_of_values = result == AttentionSample::value_gradient;
    // The gradient of a score is a probability times a product of two heads, and times the scale.
    const double of_term = is_of_values ? head_deviation : std::pow(head_deviation, 3);
    // Below this, fp16 has fewer digits.
    const double least = weight_error() > 0 && a_.queries.dtype == DType::fp16 ? 0x1p-14 : 0;
    Expectation wanted;
    const Index group = result == AttentionSample::query_gradient ? 1 : a_.heads_per_key();
    for (const Sum& sum : sums_of(result, group)) {
      const double squares = sum.figure(AttentionSample::squared_weights) +
                             sum.figure(AttentionSample::terms) * least * least;
      add(wanted, sum, is_of_values ? 1 : a_.scale(), std::sqrt(squares) * of_term);
    }
    return wanted;
  }

 private:
  struct Sum {
    std::vector<double> numbers;

    double figure(AttentionSample::Figure which) const {
      return numbers[numbers.size() - AttentionSample::figures + which];
    }
  };

  /// One for each token and `group` of query heads.
  std::vector<Sum> sums_of(AttentionSample::Result result, Index group) const {
    const Index pieces = pieces_for(a_);
    const Index rows = std::ssize(tokens_) * a_.heads() * pieces;
    const Index width = a_.head_size + AttentionSample::figures;
    const auto carve = [&](Carver& memory) {
      return std::pair(memory.array<std::int32_t>(std::ssize(tokens_)),
                       memory.matrix(DType::fp32, rows, width));
    };
    Carver counter;
    carve(counter);
    Carver memory = room_(counter.used());
    const auto [tokens, on_device] = carve(memory);
    upload(space_, tokens_, tokens);
    sum_attention_sample(space_, a_, d_, {result, tokens, pieces, on_device});
    std::vector<float> parts(rows * width);
    download(space_, on_device.floats(), parts);

    std::vector<Sum> sums(rows / pieces / group, {std::vector<double>(width)});
    for (Index row = 0; row < rows; ++row) {
      double* sum = sums[row / pieces / group].numbers.data();
      std::transform(sum, sum + width, &parts[row * width], sum, std::plus());
    }
    return sums;
  }

  /// Tensor cores round each weight to 16 bits. This is a little more than the relative deviation.
  double weight_error() const {
    if (native_back_end() == BackEnd::cpu || a_.queries.dtype == DType::fp32) return 0;
    return a_.queries.dtype == DType::bf16 ? 0x1p-9 : 0x1p-12;
  }
  /// A score is a sum too, and its error becomes its weight's.
  double wide_spread() const {
    return Tolerance::of_sum(a_.longest_row * a_.heads_per_key() + 4 * a_.head_size + 64, 0).spread;
  }

  /// `typical` is the root of the expected sum of the squared terms, so errors that are independent
  /// from term to term are in proportion to it.
  void add(Expectation& wanted, const Sum& sum, double factor, double typical) const {
    const double spread = wide_spread() + 16 * weight_error();
    if (a_.dropout.is_on()) typical /= 1 - a_.dropout.rate;
    for (Index i = 0; i < a_.head_size; ++i) {
      wanted.values.push_back(factor * sum.numbers[i]);
      wanted.slack.push_back(spread * (typical + std::abs(wanted.values.back())));
    }
  }

  const ExecSpace& space_;
  const Room& room_;
  std::span<const std::int32_t> tokens_;
  const Attention& a_;
  AttentionGradients d_;
};

}  // namespace

void try_attention(Trial& trial, Attention& a) {
  describe_attention_inputs(trial, a);
  trial.writes("output", a.output).by_row();
  trial.writes("log_sums", a.log_sums).cut(Follows::nothing, Follows::rows);
  trial.own_twin = [&a](const ExecSpace& space, const Room& room, auto tokens) {
    return AttentionTwin(space, room, tokens, a, {}).forward();
  };
}

void try_attention_backward(Trial& trial, Attention& a, AttentionGradients& d) {
  auto& [output, queries, keys, values, scratch] = d;
  describe_attention_inputs(trial, a);
  trial.reads("output_gradient", output).up_to(head_magnitude);
  trial.writes("query_gradient", queries).by_row();
  trial.writes("key_gradient", keys).by_row();
  trial.writes("value_gradient", values).by_row();
  trial.uses_scratch(scratch);
  // The forward pass has had its own trial, and both backward passes start from its results.
  trial.prepare = [&a](const ExecSpace& space, const Kernels& tuned) { tuned.attention(space, a); };
  trial.own_twin = [&a, &d](const ExecSpace& space, const Room& room, auto tokens) {
    const AttentionTwin twin(space, room, tokens, a, d);
    return std::vector{twin.gradient(AttentionSample::query_gradient),
                       twin.gradient(AttentionSample::key_gradient),
                       twin.gradient(AttentionSample::value_gradient)};
  };
}

void try_add_sinks(Trial& trial, Sinks& sinks) {
  auto& [logits, log_sums, shares, slopes] = sinks;
  const Tolerance tolerance = Tolerance::of_formula(4);
  trial.reads("logits", logits).up_to(4);
  trial.writes("shares", shares).by_row().within(tolerance);
  trial.writes("slopes", slopes).by_row().within(tolerance);
  trial.updates("log_sums", log_sums)
      .up_to(4)
      .cut(Follows::nothing, Follows::rows)
      .within(tolerance);
}

void try_cached_attention(Trial& trial, CachedAttention& a) {
  auto& [queries, keys, values, output, head_size, positions, slots, mask, score_cap, sinks] = a;
  trial.reads("queries", queries).up_to(head_magnitude).by_row();
  trial.reads("keys", keys).up_to(head_magnitude);
  trial.reads("values", values).up_to(head_magnitude);
  trial.reads("sinks", sinks).up_to(head_magnitude);
  trial.is("capped", score_cap > 0);
  trial.is_given("positions", positions, queries.rows);
  trial.is_given("slots", slots, queries.rows);
  trial.writes("output", output).by_row().within(Tolerance::of_sum(keys.rows + 4 * head_size, 1));
  trial.has("head size", head_size);
  describe_mask(trial, mask);
}

}  // namespace lockstep::self_test
