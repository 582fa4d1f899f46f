#pragma once

#include <tuple>

#include "parallel/self_test/trial.hpp"

/// Each `try_` function takes a kernel's arguments, and tells a `Trial` what they are. It takes
/// structs apart with structured bindings, so that it does not compile once one has a new member.
namespace lockstep::self_test {

void try_matmul(Trial&, Operand& a, Operand& b, Matrix& addend, Matrix& out);
void try_add_weight_gradient(Trial&, Matrix& output_gradient, Matrix& input, Accumulator& weight);
void try_matmul_sum(Trial&, Products&, Matrix& addend, Matrix& out);
void try_matmul_gated(Trial&, Products&, GatedRows&);
void try_matmul_gated_backward(Trial&, Products&, GatedRows&, Matrix& halves_gradient);
void try_matmul_cross_entropy(Trial&, ProjectedTargets&);
void try_matmul_each(Trial&, std::vector<LoneProduct>&);
void try_add_weight_gradients(Trial&, std::vector<WeightProduct>&);
void try_add_terms(Trial&, Terms&);
void try_add_row_sum(Trial&, Matrix& rows, float* scratch, Accumulator& bias);
void try_fill(Trial&, float value, Matrix& out);
void try_blend(Trial&, Blend&, Matrix& out);
void try_convert(Trial&, Matrix& source, Matrix& out);
void try_gather_rows(Trial&, Matrix& table, const std::int32_t*& indices, Matrix& out);
void try_scatter_rows(Trial&, Matrix& source, const std::int32_t* indices, Matrix& table);
void try_add_embedding_gradient(Trial&, Matrix& gradient, const Token* tokens, Token frozen_token,
                                Accumulator& table);
void try_norm(Trial&, Matrix& input, Norming&, Matrix& out);
void try_norm_backward(Trial&, Matrix& input, Norming&, NormGradients&);
void try_rotary_table(Trial&, Matrix& frequencies, const std::int32_t* row_starts,
                      const std::int32_t* positions, Matrix& table);
void try_rotate(Trial&, Matrix& table, float direction, Index head_size, Matrix& heads);
void try_attention(Trial&, Attention&);
void try_attention_backward(Trial&, Attention&, AttentionGradients&);
void try_cached_attention(Trial&, CachedAttention&);
void try_activate(Trial&, Activation, Matrix& input, Matrix& out);
void try_activate_backward(Trial&, Activation, Matrix& input, Matrix& out, Matrix& output_gradient,
                           Matrix& input_gradient);
void try_swiglu(Trial&, Matrix& gate, Matrix& up, Matrix& out);
void try_swiglu_backward(Trial&, Matrix& gate, Matrix& up, Matrix& out, Matrix& output_gradient,
                         Matrix& gate_gradient, Matrix& up_gradient);
void try_cross_entropy(Trial&, Matrix& logits, const Token*& targets, float scale, float*& losses,
                       Matrix& gradient);
void try_divergence(Trial&, LogitDivergence&);

void try_add_rows(Trial&, Matrix& source, Matrix& factors, const std::int32_t* indices,
                  Matrix& table);
void try_add_sinks(Trial&, Sinks&);
void try_gate(Trial&, Gating&, Matrix& out);
void try_gate_backward(Trial&, Gating&, Matrix& out, GatingGradients&);
void try_convolve(Trial&, Convolution&, Matrix& out);
void try_convolve_backward(Trial&, Convolution&, ConvolutionGradients&);
void try_carry_convolution(Trial&, Convolution&, RowBounds, Carried&, Matrix& out);
void try_delta_rule(Trial&, DeltaRule&);
void try_delta_rule_backward(Trial&, DeltaRule&, DeltaGradients&);
void try_route(Trial&, Route&, Matrix& probabilities, Matrix& weights);
void try_route_backward(Trial&, Route&, RouteGradients&);

template <auto kernel, auto function>
struct Checked {
  static constexpr auto entry = kernel;
  static constexpr auto describe = function;
  const char* name;
};

/// The kernels that a model's units call.
inline constexpr std::tuple checked_kernels{
    Checked<&Kernels::matmul, try_matmul>{"matmul"},
    Checked<&Kernels::add_weight_gradient, try_add_weight_gradient>{"add_weight_gradient"},
    Checked<&Kernels::matmul_sum, try_matmul_sum>{"matmul_sum"},
    Checked<&Kernels::matmul_gated, try_matmul_gated>{"matmul_gated"},
    Checked<&Kernels::matmul_gated_backward, try_matmul_gated_backward>{"matmul_gated_backward"},
    Checked<&Kernels::matmul_cross_entropy, try_matmul_cross_entropy>{"matmul_cross_entropy"},
    Checked<&Kernels::matmul_each, try_matmul_each>{"matmul_each"},
    Checked<&Kernels::add_weight_gradients, try_add_weight_gradients>{"add_weight_gradients"},
    Checked<&Kernels::add_terms, try_add_terms>{"add_terms"},
    Checked<&Kernels::add_row_sum, try_add_row_sum>{"add_row_sum"},
    Checked<&Kernels::fill, try_fill>{"fill"},
    Checked<&Kernels::blend, try_blend>{"blend"},
    Checked<&Kernels::convert, try_convert>{"convert"},
    Checked<&Kernels::gather_rows, try_gather_rows>{"gather_rows"},
    Checked<&Kernels::scatter_rows, try_scatter_rows>{"scatter_rows"},
    Checked<&Kernels::add_embedding_gradient, try_add_embedding_gradient>{"add_embedding_gradient"},
    Checked<&Kernels::norm, try_norm>{"norm"},
    Checked<&Kernels::norm_backward, try_norm_backward>{"norm_backward"},
    Checked<&Kernels::rotary_table, try_rotary_table>{"rotary_table"},
    Checked<&Kernels::rotate, try_rotate>{"rotate"},
    Checked<&Kernels::attention, try_attention>{"attention"},
    Checked<&Kernels::attention_backward, try_attention_backward>{"attention_backward"},
    Checked<&Kernels::cached_attention, try_cached_attention>{"cached_attention"},
    Checked<&Kernels::activate, try_activate>{"activate"},
    Checked<&Kernels::activate_backward, try_activate_backward>{"activate_backward"},
    Checked<&Kernels::swiglu, try_swiglu>{"swiglu"},
    Checked<&Kernels::swiglu_backward, try_swiglu_backward>{"swiglu_backward"},
    Checked<&Kernels::cross_entropy, try_cross_entropy>{"cross_entropy"},
    Checked<&Kernels::divergence, try_divergence>{"divergence"},
    Checked<&Kernels::add_rows, try_add_rows>{"add_rows"},
    Checked<&Kernels::add_sinks, try_add_sinks>{"add_sinks"},
    Checked<&Kernels::gate, try_gate>{"gate"},
    Checked<&Kernels::gate_backward, try_gate_backward>{"gate_backward"},
    Checked<&Kernels::convolve, try_convolve>{"convolve"},
    Checked<&Kernels::convolve_backward, try_convolve_backward>{"convolve_backward"},
    Checked<&Kernels::carry_convolution, try_carry_convolution>{"carry_convolution"},
    Checked<&Kernels::delta_rule, try_delta_rule>{"delta_rule"},
    Checked<&Kernels::delta_rule_backward, try_delta_rule_backward>{"delta_rule_backward"},
    Checked<&Kernels::route, try_route>{"route"},
    Checked<&Kernels::route_backward, try_route_backward>{"route_backward"}};

/// Those that update.cpp compares with the host.
inline constexpr std::tuple update_kernels{
    &Kernels::block_squares,  &Kernels::round_totals, &Kernels::round_weights, &Kernels::adamw,
    &Kernels::muon_direction, &Kernels::block_hashes, &Kernels::decode_nf4};

// The one other entry is `prepare`, which computes nothing.
static_assert(sizeof(Kernels) / sizeof(Kernels::prepare) ==
                  1 + std::tuple_size_v<decltype(checked_kernels)> +
                      std::tuple_size_v<decltype(update_kernels)>,
              "every entry of Kernels needs a check; see docs/self-test.md");

}  // namespace lockstep::self_test
