// Matrix products, look-ups, and the sums of gradients.
#include "parallel/self_test/checked_kernels.hpp"

namespace lockstep::self_test {
namespace {

/// It keeps the terms of a weight's gradient near their size in a run.
constexpr float gradient_magnitude = 0x1p-4F;

// Tensor cores truncate as they add, so their error would grow with the depth and not with its
// root. Coarse factors leave them nothing to truncate. Those in fp32 keep all their digits, so that
// rounding to TF32 shows.
Argument& reads_factor(Trial& trial, const char* name, Matrix& matrix) {
  Argument& factor = trial.reads(name, matrix);
  factor.pattern.is_coarse = matrix.dtype != DType::fp32;
  return factor;
}

/// Of a sum of terms that are each the product of two numbers up to 1, times `magnitude`.
Tolerance tolerance_of_product(Index depth, double magnitude) {
  return Tolerance::of_sum(depth + 4, magnitude * std::sqrt(static_cast<double>(depth)) / 3);
}

/// The power of two which, as the magnitude of one factor, gives a product a deviation of more than
/// half of `deviation`, and at most that.
float magnitude_for(double deviation, Index depth) {
  return std::exp2(std::floor(std::log2(static_cast<float>(3 * deviation / std::sqrt(depth)))));
}

Index depth_of(const Products& products) {
  return products.left.columns + products.second_left.columns;
}

/// If the result's `columns` follow nothing, the twin gets whole rows.
void describe_factors(Trial& trial, Matrix& left, Matrix& right, bool is_transposed,
                      float magnitude, Follows columns) {
  reads_factor(trial, "left", left).by_row();
  reads_factor(trial, "right", right)
      .up_to(magnitude)
      .cut(is_transposed ? columns : Follows::nothing, is_transposed ? Follows::nothing : columns);
}

void describe_products(Trial& trial, Products& products, float magnitude, Follows columns) {
  auto& [left, right, second_left, second_right] = products;
  describe_factors(trial, left, right.matrix, right.transposed, magnitude, columns);
  describe_factors(trial, second_left, second_right, right.transposed, magnitude, columns);
  trial.is("transposed", right.transposed);
}

/// Of gates, it reaches the flat parts of the function.
constexpr double gate_deviation = 2;

}  // namespace

void try_matmul(Trial& trial, Operand& a, Operand& b, Matrix& addend, Matrix& out) {
  auto& [left, turns_left, has_lone_rows] = a;
  auto& [right, turns_right, is_unread] = b;
  reads_factor(trial, "a", left)
      .cut(turns_left ? Follows::nothing : Follows::rows,
           turns_left ? Follows::rows : Follows::nothing);
  reads_factor(trial, "b", right)
      .cut(turns_right ? Follows::columns : Follows::nothing,
           turns_right ? Follows::nothing : Follows::columns);
  trial.reads("addend", addend).cut(Follows::rows, Follows::columns);
  Tolerance tolerance = tolerance_of_product(a.columns(), 1);
  if (!addend.empty()) tolerance.late_addend = 1;
  trial.writes("out", out).cut(Follows::rows, Follows::columns).within(tolerance);
  trial.is("a transposed", turns_left);
  trial.is("b transposed", turns_right);
  trial.is("lone rows", has_lone_rows);
}

void try_add_weight_gradient(Trial& trial, Matrix& output_gradient, Matrix& input,
                             Accumulator& weight) {
  reads_factor(trial, "output_gradient", output_gradient)
      .up_to(gradient_magnitude)
      .cut(Follows::nothing, Follows::rows);
  reads_factor(trial, "input", input).cut(Follows::nothing, Follows::columns);
  trial.adds_to("sums", weight, output_gradient.columns, input.columns)
      .cut(Follows::rows, Follows::columns)
      .within(tolerance_of_product(input.rows, gradient_magnitude));
}

void try_matmul_sum(Trial& trial, Products& products, Matrix& addend, Matrix& out) {
  describe_products(trial, products, 1, Follows::columns);
  trial.reads("addend", addend).cut(Follows::rows, Follows::columns);
  trial.writes("out", out)
      .cut(Follows::rows, Follows::columns)
      .within(tolerance_of_product(depth_of(products), 1));
}

// The products are exact, so the halves are rounded as the twin's are.
void try_matmul_gated(Trial& trial, Products& products, GatedRows& rows) {
  auto& [is_gelu, halves, activated] = rows;
  const float magnitude = magnitude_for(gate_deviation, depth_of(products));
  describe_products(trial, products, magnitude, Follows::nothing);
  trial.writes("halves", halves)
      .by_row()
      .within(tolerance_of_product(depth_of(products), magnitude));
  trial.writes("activated", activated).by_row().within(Tolerance::of_formula(gate_deviation));
  trial.is("with GELU", is_gelu);
}

void try_matmul_gated_backward(Trial& trial, Products& products, GatedRows& rows,
                               Matrix& halves_gradient) {
  auto& [is_gelu, halves, activated] = rows;
  describe_products(trial, products, magnitude_for(1, depth_of(products)), Follows::nothing);
  constexpr float magnitude = 2 * gate_deviation;
  trial.reads("halves", halves).up_to(magnitude).by_row();
  const Tolerance tolerance = Tolerance::of_formula(magnitude * magnitude);
  trial.writes("activated", activated).by_row().within(tolerance);
  trial.writes("halves_gradient", halves_gradient).by_row().within(tolerance);
  trial.is("with GELU", is_gelu);
}

void try_matmul_cross_entropy(Trial& trial, ProjectedTargets& projected) {
  auto& [features, weights, targets, scale, losses, gradient, factors, scratch] = projected;
  reads_factor(trial, "features", features).by_row();
  // With a real vocabulary, some rows then need each kind of shift.
  reads_factor(trial, "weights", weights)
      .up_to(magnitude_for(ProjectedTargets::most_exponent / 3, features.columns));
  trial.is_given("targets", targets, features.rows);
  trial.uses_scratch(scratch, ProjectedTargets::scratch_floats(features.rows, weights.rows));
  // An exponent's rounding counts as often as it is large, and tiles add their sums side by side.
  const Index depth = 256 + weights.rows / ProjectedTargets::tile_classes;
  // Exponentials under the least normal number may become zero.
  trial.writes("gradient", gradient).by_row().within(Tolerance::of_sum(depth, 0x1p-100));
  trial.writes("losses", losses, features.rows).by_row().within(Tolerance::of_sum(depth, 1));
  trial.writes("factors", factors).by_row().within(Tolerance::of_sum(depth, 0));
}

void try_matmul_each(Trial& trial, std::vector<LoneProduct>& all) {
  for (auto& [left, right, biases, out] : all) {
    describe_factors(trial, left, right.matrix, right.transposed, 1, Follows::columns);
    trial.reads("biases", biases).cut(Follows::nothing, Follows::columns);
    trial.writes("out", out)
        .cut(Follows::rows, Follows::columns)
        .within(tolerance_of_product(left.columns, 1));
  }
  trial.is("transposed", all.front().right.transposed);
}

void try_add_weight_gradients(Trial& trial, std::vector<WeightProduct>& all) {
  for (auto& [output_gradient, input, weight] : all)
    try_add_weight_gradient(trial, output_gradient, input, weight);
}

void try_add_terms(Trial& trial, Terms& terms) {
  auto& [values, tensors] = terms;
  Index all_elements = 0;
  for (auto& [elements, accumulator] : tensors) {
    trial.adds_to("sums", accumulator, elements);
    all_elements += elements;
  }
  for (const float* term : values) {
    // One element is beyond every limit, so it must be left out and noted.
    trial.reads("term", term, all_elements).pattern.last = term == values.back() ? 0x1p20F : 0;
  }
  trial.has("terms", std::ssize(values));
  trial.has("tensors", std::ssize(tensors));
}

void try_add_row_sum(Trial& trial, Matrix& rows, float* scratch, Accumulator& bias) {
  trial.reads("rows", rows).up_to(gradient_magnitude);
  trial.uses_scratch(scratch, trial.needs().row_sum_scratch_floats(rows.rows, rows.columns));
  trial.adds_to("sums", bias, 1, rows.columns)
      .within(tolerance_of_product(rows.rows, 2 * gradient_magnitude));
}

void try_gather_rows(Trial& trial, Matrix& table, const std::int32_t*& indices, Matrix& out) {
  trial.reads("table", table);
  trial.is_given("indices", indices, out.rows);
  trial.writes("out", out).by_row();
}

void try_scatter_rows(Trial& trial, Matrix& source, const std::int32_t* /*indices*/,
                      Matrix& table) {
  trial.reads("source", source);
  trial.updates("table", table);
}

void try_add_rows(Trial& trial, Matrix& source, Matrix& factors, const std::int32_t* /*indices*/,
                  Matrix& table) {
  trial.reads("source", source);
  trial.reads("factors", factors);
  trial.updates("table", table);
}

void try_add_embedding_gradient(Trial& trial, Matrix& gradient, const Token* /*tokens*/,
                                Token frozen_token, Accumulator& table) {
  trial.reads("gradient", gradient);
  trial.adds_to("sums", table, trial.sums_from(table.sums) / gradient.columns, gradient.columns);
  trial.is("with a frozen token", frozen_token >= 0);
}

}  // namespace lockstep::self_test
