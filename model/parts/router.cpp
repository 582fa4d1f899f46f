#include "model/parts/router.hpp"

#include <algorithm>
#include <numeric>

#include "model/parts/bias.hpp"

namespace lockstep {
namespace {

struct RouterScratch {
  Matrix by_expert;  ///< The probabilities, or the gradients of the scales.
  Matrix by_choice;  ///< The weights, or their gradients.
  Matrix ones, one_row;
  Matrix d_logits;

  RouterScratch(Carver& memory, const Router& router, DType dtype, Index tokens)
      : by_expert(memory.matrix(DType::fp32, tokens, router.scores.outputs)),
        by_choice(memory.matrix(DType::fp32, tokens, router.chosen)),
        ones(memory.matrix(DType::fp32, 1, tokens)),
        one_row(memory.matrix(DType::fp32, 1, router.scores.outputs)),
        d_logits(memory.matrix(dtype, tokens, router.scores.outputs)) {}
};

Route route_of(const Pass& pass, const Router& router) {
  return {pass.routing->logits, router.chosen, router.renormalises,
          pass.weight(router.expert_scales), pass.routing->choices};
}

/// The host must know the size of each expert's products anyway, so it does the sorting too.
void sort_by_expert(const ExecSpace& space, Routing& routing) {
  const RoutingShape& shape = routing.shape;
  std::vector<std::int32_t> choices(routing.weights.rows);
  if (routing.is_rehearsed) {
    for (Index i = 0; i < std::ssize(choices); ++i)
      choices[i] = static_cast<std::int32_t>(i % shape.experts);
    upload(space, choices, routing.choices);
  } else {
    download(space, routing.choices, choices);
  }
  routing.starts.assign(shape.experts + 1, 0);
  for (const std::int32_t expert : choices) ++routing.starts[expert + 1];
  std::partial_sum(routing.starts.begin(), routing.starts.end(), routing.starts.begin());

  std::vector<std::int32_t> next = routing.starts;
  std::vector<std::int32_t> places(choices.size());
  for (std::int32_t place = 0; place < std::ssize(choices); ++place)
    places[next[choices[place]]++] = place;
  upload(space, places, routing.places);
  for (std::int32_t& place : places) place /= static_cast<std::int32_t>(shape.chosen);
  upload(space, places, routing.tokens);
}

}  // namespace

void Router::forward(Pass pass, const Matrix& x) const {
  Routing& routing = *pass.routing;
  const RouterScratch scratch(pass.scratch, *this, pass.dtype, x.rows);
  scores.forward(pass, x, routing.logits);
  pass.kernels.route(pass.space, route_of(pass, *this), scratch.by_expert, scratch.by_choice);
  pass.kernels.fill(pass.space, 1, scratch.ones);
  pass.kernels.matmul(pass.space, plain(scratch.ones), plain(scratch.by_expert), {},
                      scratch.one_row);
  routing.probability_sums.resize(scores.outputs);
  download(pass.space, scratch.one_row.floats(), routing.probability_sums);
  sort_by_expert(pass.space, routing);
  pass.kernels.gather_rows(pass.space, scratch.by_choice.with_columns(1), routing.places,
                           routing.weights);
}

void Router::backward(Pass pass, const Matrix& x, const Matrix& dx, const Matrix& addend) const {
  const Routing& routing = *pass.routing;
  const RouterScratch scratch(pass.scratch, *this, pass.dtype, x.rows);
  const bool balances = !routing.probability_slopes.empty();
  if (balances) upload(pass.space, routing.probability_slopes, scratch.one_row.floats());
  const bool trains_scales = pass.gradient(expert_scales).sums != nullptr;
  pass.kernels.scatter_rows(pass.space, routing.d_weights, routing.places,
                            scratch.by_choice.with_columns(1));
  pass.kernels.route_backward(pass.space, route_of(pass, *this),
                              {scratch.by_choice, balances ? scratch.one_row : Matrix{},
                               scratch.d_logits, trains_scales ? scratch.by_expert : Matrix{}});
  if (trains_scales) add_bias_gradient(pass, scratch.by_expert, expert_scales);
  scores.add_weight_gradients(pass, x, scratch.d_logits);
  scores.input_gradient(pass, scratch.d_logits, dx, addend);
}

Index Router::scratch_bytes(Arithmetic arithmetic, Index tokens) const {
  Carver counter;
  [[maybe_unused]] const RouterScratch counted(counter, *this, arithmetic.dtype, tokens);
  if (expert_scales >= 0) carve_bias_scratch(counter, arithmetic.needs, tokens, scores.outputs);
  return counter.used() + scores.scratch_bytes(arithmetic, tokens);
}

}  // namespace lockstep
