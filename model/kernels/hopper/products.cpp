// Describes products to the kernels, and shares out their tiles.
#include "model/kernels/hopper/products.hpp"

#include <algorithm>
#include <stdexcept>

#include "model/core/cuda/stream.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/cuda/cuda.hpp"
#include "model/kernels/hopper/launching.hpp"
#include "model/kernels/hopper/product_call.hpp"

namespace lockstep::hopper {
namespace {

static_assert(ProjectedTargets::tile_classes == tile_lines);

CUtensorMap panels_of(const Matrix& matrix) { return tensor_map(matrix, panel_rows); }

int count_of(Index size, Index unit) { return static_cast<int>(ceil_div(size, unit)); }

/// The bands are from timings on an H200.
Schedule schedule_of(Index rows, Index columns, Index tile_columns = tile_lines, int band = 8) {
  const int down = count_of(rows, tile_lines);
  const int across = count_of(columns, tile_columns);
  // With an odd number of tiles in its direction, a pair's last one is wasted.
  Schedule plan{false, count_of(down, 2), across, band, 0, 1};
  if (down * count_of(across, 2) < plan.rows * across)
    plan = {true, down, count_of(across, 2), 2 * band, 0, 1};
  plan.whole = plan.rows * plan.columns;
  return plan;
}

/// Cuts the tiles of a last round that would leave blocks idle.
Schedule with_last_round_cut(Schedule plan, int steps) {
  constexpr int most_parts = 32;
  constexpr int fewest_steps = 8;
  constexpr int steps_of_an_ending = 4;
  const int pairs = multiprocessors() / 2;
  const int left_over = plan.whole % pairs;
  const auto steps_with = [&](int parts) {
    return count_of(Index{left_over} * parts, pairs) *
           (count_of(steps, parts) + steps_of_an_ending);
  };
  for (int parts = 2; parts <= std::min(most_parts, steps / fewest_steps); ++parts) {
    if (steps_with(parts) < steps_with(plan.parts)) plan.parts = parts;
  }
  plan.whole -= left_over;
  return plan;
}

Factors factors_of(const Matrix& left, const Matrix& right, Index depth) {
  const CUtensorMap of_right = panels_of(right);
  return {panels_of(left), {of_right, of_right}, count_of(depth, panel_rows)};
}

ProductCall call_for(const Products& of) {
  ProductCall call{};
  call.factors[0] = factors_of(of.left, of.right.matrix, of.left.columns);
  if (!of.second_left.empty())
    call.factors[1] = factors_of(of.second_left, of.second_right, of.second_left.columns);
  call.rows = static_cast<int>(of.left.rows);
  call.columns = static_cast<int>(of.right.columns());
  call.schedule = schedule_of(call.rows, call.columns);
  return call;
}

template <int most>
void run(const ExecSpace& space, Ending ending, const ProductList<most>& list) {
  const int pairs = std::min(multiprocessors() / 2, list.tasks);
  if (pairs > 0)
    cuda::check(launch(ending, list, pairs, cuda_stream_of(space)), "launch a product");
}

void run(const ExecSpace& space, Ending ending, const ProductCall& call) {
  run(space, ending, ProductList<1>{{call}, call.schedule.tasks()});
}

template <class Item>
void run_each(const ExecSpace& space, Ending ending, const std::vector<Item>& all,
              ProductCall (*call_of)(const Item&)) {
  ProductList<most_in_a_list> list{};
  for (std::size_t i = 0; i < all.size(); ++i) {
    list.tasks += (list.calls[i % most_in_a_list] = call_of(all[i])).schedule.tasks();
    if ((i + 1) % most_in_a_list != 0 && i + 1 < all.size()) continue;
    run(space, ending, list);
    list.tasks = 0;
  }
}

void matmul_sum(const ExecSpace& space, const Products& of, Matrix addend, Matrix out) {
  if (out.rows == 0) return;
  const bool is_wide = out.dtype == DType::fp32;
  if (!addend.empty() && (addend.dtype != out.dtype || (is_wide && addend.stride == 0))) {
    throw std::logic_error("an addend must have the result's type, and biases 16 bits");
  }
  ProductCall call = call_for(of);
  if (addend.stride == 0) {
    call.biases = static_cast<const std::uint16_t*>(addend.data);
  } else if (!addend.empty()) {
    call.inputs[call.input_count++] = panels_of(addend);
  }
  call.outputs[call.output_count++] = panels_of(out);
  if (of.right.transposed) return run(space, is_wide ? Ending::fp32 : Ending::bf16, call);
  run(space, is_wide ? Ending::fp32_of_turned : Ending::bf16_of_turned, call);
}

ProductCall lone_call(const LoneProduct& of) {
  ProductCall call = call_for({of.left, of.right});
  call.biases = static_cast<const std::uint16_t*>(of.biases.data);
  call.outputs[call.output_count++] = panels_of(of.out);
  return call;
}

void matmul_each(const ExecSpace& space, const std::vector<LoneProduct>& all) {
  run_each(space, all.at(0).right.transposed ? Ending::bf16 : Ending::bf16_of_turned, all,
           lone_call);
}

/// cuBLASLt has larger tiles for deep and wide products, and smaller ones for those with few.
bool beats_library(const Operand& a, const Operand& b, const Matrix& addend, const Matrix& out) {
  const bool is_possible =
      a.matrix.dtype == DType::bf16 && !a.transposed &&
      (addend.empty() || addend.stride > 0 || out.dtype == DType::bf16) &&
      std::ranges::all_of(std::array{a.matrix, b.matrix, addend, out}, is_in_whole_pieces);
  const Index tiles = out.rows / tile_lines * (out.columns / tile_lines);
  return is_possible && tiles >= Index{3} * multiprocessors() &&
         (a.columns() <= 2048 || out.columns <= 1024);
}

void matmul(const ExecSpace& space, Operand a, Operand b, Matrix addend, Matrix out) {
  beats_library(a, b, addend, out) ? matmul_sum(space, {a.matrix, b}, addend, out)
                                   : cuda::matmul(space, a, b, addend, out);
}

/// The kernel writes the two halves of `halves`, and then the activation.
ProductCall gated_call(const Products& of, const GatedRows& rows, const Matrix& halves) {
  ProductCall call = call_for(of);
  const Index width = halves.columns / 2;
  for (const Index first : {Index{0}, width})
    call.outputs[call.output_count++] = panels_of(halves.column_range(first, width));
  if (!rows.activated.empty()) call.outputs[call.output_count++] = panels_of(rows.activated);
  call.gate = {rows.linear_factor(), rows.cubic_factor()};
  return call;
}

void matmul_gated(const ExecSpace& space, const Products& of, const GatedRows& rows) {
  if (rows.halves.rows == 0) return;
  ProductCall call = gated_call(of, rows, rows.halves);
  const Index width = rows.halves.columns / 2;
  for (const int half : {0, 1}) {
    call.factors[0].right[half] = panels_of(of.right.matrix.row_range(half * width, width));
    if (!of.second_right.empty())
      call.factors[1].right[half] = panels_of(of.second_right.row_range(half * width, width));
  }
  call.schedule = schedule_of(call.rows, width, panel_columns, 16);
  run(space, Ending::gated, call);
}

void matmul_gated_backward(const ExecSpace& space, const Products& of, const GatedRows& rows,
                           Matrix halves_gradient) {
  if (rows.halves.rows == 0) return;
  ProductCall call = gated_call(of, rows, halves_gradient);
  for (const int first : {0, call.columns})
    call.inputs[call.input_count++] = panels_of(rows.halves.column_range(first, call.columns));
  run(space, Ending::gate_gradients, call);
}

ProductCall term_call(const WeightProduct& of) {
  const auto& [output_gradient, input, weight] = of;
  ProductCall call{};
  call.factors[0] = factors_of(output_gradient, input, input.rows);
  call.outputs[call.output_count++] =
      tensor_map(weight.sums, output_gradient.columns, input.columns, panel_rows);
  call.schedule = schedule_of(output_gradient.columns, input.columns, tile_lines, 4);
  call.term = {weight.limit, weight.units, weight.rejected};
  return call;
}

// No sum is cut, since the parts would follow the other products.
void add_weight_gradients(const ExecSpace& space, const std::vector<WeightProduct>& all) {
  run_each(space, Ending::integer_sums, all, term_call);
}

void add_weight_gradient(const ExecSpace& space, Matrix output_gradient, Matrix input,
                         Accumulator weight) {
  if (input.dtype != DType::bf16 || !is_in_whole_pieces(input) ||
      !is_in_whole_pieces(output_gradient)) {
    return portable_kernels().add_weight_gradient(space, output_gradient, input, weight);
  }
  if (input.rows == 0) return;
  ProductCall call = term_call({output_gradient, input, weight});
  call.schedule = with_last_round_cut(call.schedule, call.factors[0].steps);
  run(space, Ending::integer_sums, call);
}

LossCall loss_call(const ProjectedTargets& of) {
  const Index rows = of.features.rows;
  const int tiles = count_of(of.weights.rows, tile_lines);
  float* by_row = of.scratch + 2 * rows * tiles;
  return {.softmax = {of.targets, reinterpret_cast<float2*>(of.scratch), by_row, by_row + rows,
                      reinterpret_cast<std::int32_t*>(by_row + 2 * rows), false},
          .features = static_cast<const std::uint16_t*>(of.features.data),
          .weights = static_cast<const std::uint16_t*>(of.weights.data),
          .gradient = static_cast<std::uint16_t*>(of.gradient.data),
          .feature_stride = of.features.stride,
          .weight_stride = of.weights.stride,
          .gradient_stride = of.gradient.stride,
          .rows = static_cast<int>(rows),
          .depth = static_cast<int>(of.features.columns),
          .tiles = tiles,
          .most_exponent = ProjectedTargets::most_exponent,
          .scale = of.scale,
          .losses = of.losses,
          .factors = of.factors.floats()};
}

// The second try ends at once unless a row needs another shift, so the host waits for nothing.
void matmul_cross_entropy(const ExecSpace& space, const ProjectedTargets& of) {
  if (of.features.rows == 0) return;
  ProductCall call = call_for({of.features, transposed(of.weights)});
  if (!of.gradient.empty()) call.outputs[call.output_count++] = panels_of(of.gradient);
  LossCall loss = loss_call(of);
  cuda::check(find_target_logits(loss, cuda_stream_of(space)), "launch the targets' logits");
  for (const bool is_second_try : {false, true}) {
    loss.softmax.is_second_try = is_second_try;
    call.softmax = loss.softmax;
    run(space, Ending::exponentials, call);
    cuda::check(finish_losses(loss, cuda_stream_of(space)), "launch the losses");
  }
}

}  // namespace

void install_products(Kernels& kernels) {
  kernels.matmul = matmul;
  kernels.matmul_sum = matmul_sum;
  kernels.matmul_gated = matmul_gated;
  kernels.matmul_gated_backward = matmul_gated_backward;
  kernels.matmul_cross_entropy = matmul_cross_entropy;
  kernels.add_weight_gradient = add_weight_gradient;
  kernels.matmul_each = matmul_each;
  kernels.add_weight_gradients = add_weight_gradients;
}

}  // namespace lockstep::hopper
