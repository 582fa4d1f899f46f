#include "model/parts/delta_heads.hpp"

#include <algorithm>

#include "model/parts/bias.hpp"

namespace lockstep {
namespace {

/// With this epsilon it is transformers' `l2norm`, but for a factor that the delta rule applies.
Norm length_norm(const DeltaShape& shape) {
  return {shape.key_size, 1e-6F / static_cast<float>(shape.key_size)};
}

RowBounds rows_of(const Pass& pass) { return {pass.batch.size.rows, pass.batch.row_starts}; }

Carried carried_columns(const Pass& pass, Index first, Index count) {
  if (pass.states.empty()) return {};
  return {pass.states.column_range(first, count), pass.batch.sequences, pass.batch.continues_cache};
}

}  // namespace

DeltaHeads::Prepared::Prepared(Carver& memory, const DeltaShape& shape, DType dtype, Index tokens) {
  const auto widths = part_widths(shape);
  for (const int part : {of_queries, of_keys, of_values})
    convolved[part] = memory.matrix(dtype, tokens, widths[part]);
  for (Matrix& heads : normed) heads = memory.matrix(dtype, tokens, shape.key_width());
}

DeltaHeads::DeltaHeads(Carver& saved, Carver& scratch, const DeltaNetParts& net, HeadRange own,
                       DType dtype, Index tokens)
    : net_(net),
      own_(own),
      shape_(shape_of(net, own)),
      heads_(scratch, shape_, dtype, tokens),
      d_heads_(scratch, shape_, dtype, tokens),
      chunk_states_(saved.matrix(DType::fp32, tokens / DeltaRule::chunk,
                                 shape_.value_heads * shape_.state_size())),
      d_log_rates_(scratch.matrix(DType::fp32, tokens, shape_.value_heads)),
      d_time_biases_(scratch.matrix(DType::fp32, tokens, shape_.value_heads)),
      strips_(scratch.matrix(DType::fp32, ceil_div(tokens, Convolution::strip),
                             std::max(shape_.key_width(), shape_.value_width()) * net.taps)),
      of_kernel_(scratch.matrix(DType::fp32, tokens, shape_.scratch_columns())) {}

DeltaShape DeltaHeads::shape_of(const DeltaNetParts& net, HeadRange own) {
  return {own.count, own.count * net.shape.heads_per_key(), net.shape.key_size,
          net.shape.value_size};
}

Index DeltaHeads::scratch_bytes(Arithmetic arithmetic) const {
  const Index tokens = of_kernel_.rows;
  Carver of_sums;
  carve_bias_scratch(of_sums, arithmetic.needs, strips_.rows, strips_.columns);
  carve_bias_scratch(of_sums, arithmetic.needs, tokens, shape_.value_heads);
  return std::max(of_sums.used(),
                  length_norm(shape_).scratch_bytes(arithmetic, tokens * shape_.key_heads));
}

Index DeltaHeads::first_column(int part) const {
  return part * net_.shape.key_width() + part_widths(shape_of(net_, {0, 1}))[part] * own_.first;
}

Convolution DeltaHeads::convolution_of(const Pass& pass, const DeltaParts& parts, int part) const {
  return {parts[part],
          pass.weight(net_.convolution).row_range(first_column(part), parts[part].columns),
          pass.batch.positions};
}

DeltaRule DeltaHeads::prepare_rule(const Pass& pass, const DeltaParts& parts,
                                   const Matrix& read) const {
  constexpr Index kept = Convolution::most_taps - 1;
  for (const int part : {of_queries, of_keys, of_values}) {
    const Convolution convolution = convolution_of(pass, parts, part);
    const Matrix& out = heads_.convolved[part];
    const Carried history = carried_columns(pass, first_column(part) * kept, out.columns * kept);
    if (!history.continues) pass.kernels.convolve(pass.space, convolution, out);
    if (!history.states.empty())
      pass.kernels.carry_convolution(pass.space, convolution, rows_of(pass), history, out);
    if (part != of_values) length_norm(shape_).forward(pass, out, heads_.normed[part]);
  }
  const auto by_value_head = [&](TensorId weight) {
    return pass.weight(weight).column_range(first_value_head(), shape_.value_heads);
  };
  return {shape_,
          heads_.normed[of_queries],
          heads_.normed[of_keys],
          heads_.convolved[of_values],
          parts[of_times],
          parts[of_strengths],
          by_value_head(net_.log_rates),
          by_value_head(net_.time_biases),
          rows_of(pass),
          read,
          pass.states.empty() ? chunk_states_ : Matrix{},
          carried_columns(pass, convolved_width(shape_) * kept, chunk_states_.columns),
          of_kernel_};
}

void DeltaHeads::forward(const Pass& pass, const DeltaParts& parts, const Matrix& read) const {
  pass.kernels.delta_rule(pass.space, prepare_rule(pass, parts, read));
}

void DeltaHeads::backward(const Pass& pass, const DeltaParts& parts, const Matrix& read,
                          const Matrix& d_read, const DeltaParts& d_parts) const {
  pass.kernels.delta_rule_backward(
      pass.space, prepare_rule(pass, parts, read),
      {d_read, d_heads_.normed[of_queries], d_heads_.normed[of_keys], d_heads_.convolved[of_values],
       d_parts[of_times], d_parts[of_strengths], d_log_rates_, d_time_biases_, of_kernel_});
  const bool is_trained = pass.gradient(net_.convolution).sums != nullptr;
  for (const int part : {of_queries, of_keys, of_values}) {
    if (part != of_values) {
      length_norm(shape_).backward_into(pass, heads_.convolved[part], d_heads_.normed[part],
                                        d_heads_.convolved[part]);
    }
    const Matrix strips = strips_.column_range(0, d_parts[part].columns * net_.taps);
    pass.kernels.convolve_backward(pass.space, convolution_of(pass, parts, part),
                                   {d_heads_.convolved[part], d_parts[part], strips});
    if (is_trained)
      add_bias_gradient(pass, strips, net_.convolution, first_column(part) * net_.taps);
  }
  if (!is_trained) return;
  add_bias_gradient(pass, d_log_rates_, net_.log_rates, first_value_head());
  add_bias_gradient(pass, d_time_biases_, net_.time_biases, first_value_head());
}

}  // namespace lockstep
