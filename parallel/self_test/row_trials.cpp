// Kernels that treat each element or each token on its own.
#include "parallel/self_test/checked_kernels.hpp"

namespace lockstep::self_test {
namespace {

/// It reaches the flat parts of sigmoids.
constexpr float activation_magnitude = 4;

void describe_norming(Trial& trial, Norming& norming) {
  auto& [weight, epsilon, centres, bias, width, adds_one] = norming;
  trial.reads("weight", weight);
  trial.reads("bias", bias);
  trial.is("centred", centres);
  trial.has("width", width);
  trial.is("adding one", adds_one);
}

/// Returns the magnitude of the input, some of which is beyond the function's limit.
float describe_activation(Trial& trial, const Activation& function, Matrix& input) {
  const auto& [kind, limit] = function;
  const float magnitude = std::isfinite(limit) ? 1.25F * limit : activation_magnitude;
  trial.reads("input", input).up_to(magnitude).by_row();
  trial.has("function", kind + 1);
  return magnitude;
}

}  // namespace

void try_fill(Trial& trial, float /*value*/, Matrix& out) { trial.writes("out", out).by_row(); }

void try_convert(Trial& trial, Matrix& source, Matrix& out) {
  trial.reads("source", source).by_row();
  trial.writes("out", out).by_row();
}

void try_blend(Trial& trial, Blend& blend, Matrix& out) {
  auto& [source, bias, factor, dropout, addend] = blend;
  trial.reads("source", source).by_row();
  trial.reads("bias", bias);
  trial.is_given("dropout keys", dropout.keys, out.rows);
  trial.reads("addend", addend).by_row();
  const double gain = std::abs(factor) / (dropout.is_on() ? 1 - dropout.rate : 1);
  trial.writes("out", out).by_row().within(Tolerance::of_formula(1 + gain));
  trial.is("scaled", factor != 1);
}

void try_norm(Trial& trial, Matrix& input, Norming& norming, Matrix& out) {
  trial.reads("input", input).by_row();
  describe_norming(trial, norming);
  trial.writes("out", out).by_row().within(Tolerance::of_sum(norming.width_in(input) + 64, 1));
}

// The weight's gradient is a sum over all rows, so the twin gets them all.
void try_norm_backward(Trial& trial, Matrix& input, Norming& norming, NormGradients& gradients) {
  auto& [output, input_gradient, scratch, weight, addend, rounded] = gradients;
  const Index rows = norming.rows_in(input);
  const Index width = norming.width_in(input);
  trial.reads("input", input);
  describe_norming(trial, norming);
  trial.reads("output_gradient", output);
  trial.reads("addend", addend);
  trial.uses_scratch(scratch, trial.needs().norm_scratch_floats(rows, width));
  const Tolerance of_row = Tolerance::of_sum(width + 64, 1);
  trial.writes("input_gradient", input_gradient).within(of_row);
  trial.writes("rounded", rounded).within(of_row);
  trial.adds_to("sums", weight, 1, width)
      .within(Tolerance::of_sum(rows + width + 64, std::sqrt(static_cast<double>(rows))));
}

void try_rotary_table(Trial& trial, Matrix& frequencies, const std::int32_t* /*row_starts*/,
                      const std::int32_t* /*positions*/, Matrix& table) {
  trial.reads("frequencies", frequencies);
  trial.writes("table", table).within(Tolerance::of_formula(1));
}

void try_rotate(Trial& trial, Matrix& table, float direction, Index head_size, Matrix& heads) {
  trial.reads("table", table).by_row();
  trial.updates("heads", heads).by_row().within(Tolerance::of_formula(1));
  trial.is("backwards", direction < 0);
  trial.has("head size", head_size);
}

void try_activate(Trial& trial, Activation function, Matrix& input, Matrix& out) {
  const float magnitude = describe_activation(trial, function, input);
  trial.writes("out", out).by_row().within(Tolerance::of_formula(magnitude));
}

void try_activate_backward(Trial& trial, Activation function, Matrix& input, Matrix& out,
                           Matrix& output_gradient, Matrix& input_gradient) {
  const float magnitude = describe_activation(trial, function, input);
  trial.reads("output_gradient", output_gradient).by_row();
  trial.writes("out", out).by_row().within(Tolerance::of_formula(magnitude));
  // The slope of a gated function has the rounding of a sigmoid near 1, times both inputs.
  const float typical = function.inputs_per_output() == 2 ? magnitude * magnitude : magnitude;
  trial.writes("input_gradient", input_gradient).by_row().within(Tolerance::of_formula(typical));
}

void try_gate(Trial& trial, Gating& gating, Matrix& out) {
  auto& [function, gate, input] = gating;
  trial.reads("gate", gate).up_to(activation_magnitude).by_row();
  trial.reads("input", input).by_row();
  trial.writes("out", out).by_row().within(Tolerance::of_formula(activation_magnitude));
  trial.has("function", function.kind + 1);
}

void try_gate_backward(Trial& trial, Gating& gating, Matrix& out, GatingGradients& gradients) {
  auto& [output, gate, input] = gradients;
  try_gate(trial, gating, out);
  const Index terms = output.columns / gate.columns;
  trial.reads("output_gradient", output).by_row();
  trial.writes("gate_gradient", gate)
      .by_row()
      .within(Tolerance::of_sum(terms + 16,
                                activation_magnitude + std::sqrt(static_cast<double>(terms))));
  trial.writes("input_gradient", input)
      .by_row()
      .within(Tolerance::of_formula(activation_magnitude));
}

namespace {

/// Returns how far a result may be off, if its terms are up to 1.
Tolerance describe_route(Trial& trial, Route& route, Argument::Role of_choices) {
  auto& [logits, chosen, renormalises, expert_scales, choices] = route;
  trial.reads("logits", logits).up_to(activation_magnitude).by_row();
  trial.reads("expert_scales", expert_scales);
  trial.indices("choices", of_choices, choices, logits.rows, chosen);
  trial.is("renormalised", renormalises);
  return Tolerance::of_sum(logits.columns + 64, 1);
}

}  // namespace

void try_route(Trial& trial, Route& route, Matrix& probabilities, Matrix& weights) {
  const Tolerance tolerance = describe_route(trial, route, Argument::Role::written);
  trial.writes("probabilities", probabilities).by_row().within(tolerance);
  trial.writes("weights", weights).by_row().within(tolerance);
}

void try_route_backward(Trial& trial, Route& route, RouteGradients& gradients) {
  auto& [weights, probabilities, logits, expert_scales] = gradients;
  const Tolerance tolerance = describe_route(trial, route, Argument::Role::given);
  trial.reads("weight_gradient", weights).by_row();
  trial.reads("probability_gradient", probabilities);
  trial.writes("logit_gradient", logits).by_row().within(tolerance);
  trial.writes("scale_gradient", expert_scales).by_row().within(tolerance);
}

void try_swiglu(Trial& trial, Matrix& gate, Matrix& up, Matrix& out) {
  trial.reads("gate", gate).up_to(activation_magnitude).by_row();
  trial.reads("up", up).by_row();
  trial.writes("out", out).by_row().within(Tolerance::of_formula(1));
}

void try_swiglu_backward(Trial& trial, Matrix& gate, Matrix& up, Matrix& out,
                         Matrix& output_gradient, Matrix& gate_gradient, Matrix& up_gradient) {
  try_swiglu(trial, gate, up, out);
  trial.reads("output_gradient", output_gradient).by_row();
  trial.writes("gate_gradient", gate_gradient).by_row().within(Tolerance::of_formula(1));
  trial.writes("up_gradient", up_gradient).by_row().within(Tolerance::of_formula(1));
}

void try_cross_entropy(Trial& trial, Matrix& logits, const Token*& targets, float scale,
                       float*& losses, Matrix& gradient) {
  // Vectors and teams add at least eight sums side by side.
  const Index depth = logits.columns / 8 + 64;
  trial.consumes("logits", logits).up_to(activation_magnitude).by_row();
  trial.is_given("targets", targets, logits.rows);
  trial.writes("losses", losses, logits.rows).by_row().within(Tolerance::of_sum(depth, 1));
  trial.writes("gradient", gradient)
      .by_row()
      .within(Tolerance::of_sum(depth, scale / static_cast<double>(logits.columns)));
}

void try_divergence(Trial& trial, LogitDivergence& divergence) {
  auto& [student, teacher, mix, targets, divergences, losses, gradient, scale, loss_weights] =
      divergence;
  const Index depth = student.columns / 8 + 64;
  trial.consumes("student", student).up_to(activation_magnitude).by_row();
  trial.consumes("teacher", teacher).up_to(activation_magnitude).by_row();
  trial.is_given("targets", targets, student.rows);
  trial.reads("loss_weights", loss_weights).by_row();
  trial.writes("divergences", divergences, student.rows)
      .by_row()
      .within(Tolerance::of_sum(depth, 1));
  trial.writes("losses", losses, student.rows).by_row().within(Tolerance::of_sum(depth, 1));
  // It is a difference of products of probabilities and their logarithms.
  const double typical =
      4 * activation_magnitude * (scale + 1) / static_cast<double>(student.columns);
  trial.writes("gradient", gradient).by_row().within(Tolerance::of_sum(depth, typical));
  trial.is("reverse", mix == 1);
  trial.is("mixed", mix > 0 && mix < 1);
}

}  // namespace lockstep::self_test
