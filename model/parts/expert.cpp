#include "model/parts/expert.hpp"

#include <algorithm>

#include "model/parts/bias.hpp"

namespace lockstep {
namespace {

struct ExpertScratch {
  Matrix up, d_up;
  Matrix activated, d_activated;
  Matrix of_bias;

  ExpertScratch(Carver& memory, const Expert& expert, DType dtype, Index rows)
      : up(memory.matrix(dtype, rows, expert.up.outputs)),
        d_up(memory.matrix(dtype, rows, expert.up.outputs)),
        activated(memory.matrix(dtype, rows, expert.down.inputs)),
        d_activated(memory.matrix(dtype, rows, expert.down.inputs)),
        of_bias(memory.matrix(DType::fp32, rows, 1)) {}
};

}  // namespace

void ExpertGroup::add(const Expert& expert, Index rows) {
  members_.push_back({&expert, rows_, rows});
  rows_ += rows;
}

// Rows are dense, so they are in whole pieces wherever they start.
bool ExpertGroup::can_fuse(const Pass& pass, Which layer) const {
  const Linear& first = any().*layer;
  return pass.can_fuse({pass.weight(first.weight)}) && pass.weight(first.weight).rows % 8 == 0 &&
         !first.adapter;
}

void ExpertGroup::project(const Pass& pass, Which layer, const Matrix& x, const Matrix& y) const {
  std::vector<LoneProduct> products;
  for (const Member& member : members_) {
    const Linear& own = member.expert->*layer;
    if (can_fuse(pass, layer)) {
      products.push_back({member.part_of(x),
                          {pass.weight(own.weight), !own.stores_inputs_first},
                          pass.weight(own.bias),
                          member.part_of(y)});
    } else {
      own.forward(pass, member.part_of(x), member.part_of(y));
    }
  }
  if (!products.empty()) pass.kernels.matmul_each(pass.space, products);
}

void ExpertGroup::input_gradient(const Pass& pass, Which layer, const Matrix& dy,
                                 const Matrix& dx) const {
  std::vector<LoneProduct> products;
  for (const Member& member : members_) {
    const Linear& own = member.expert->*layer;
    if (can_fuse(pass, layer)) {
      products.push_back({member.part_of(dy),
                          {pass.weight(own.weight), own.stores_inputs_first},
                          {},
                          member.part_of(dx)});
    } else {
      own.input_gradient(pass, member.part_of(dy), member.part_of(dx));
    }
  }
  if (!products.empty()) pass.kernels.matmul_each(pass.space, products);
}

void ExpertGroup::add_weight_gradients(const Pass& pass, Which layer, const Matrix& x,
                                       const Matrix& dy) const {
  std::vector<WeightProduct> products;
  for (const Member& member : members_) {
    const Linear& own = member.expert->*layer;
    if (own.is_frozen || !can_fuse(pass, layer)) {
      own.add_weight_gradients(pass, member.part_of(x), member.part_of(dy));
      continue;
    }
    products.push_back({member.part_of(own.stores_inputs_first ? x : dy),
                        member.part_of(own.stores_inputs_first ? dy : x),
                        pass.gradient(own.weight)});
    if (own.bias >= 0) add_bias_gradient(pass, member.part_of(dy), own.bias);
  }
  if (!products.empty()) pass.kernels.add_weight_gradients(pass.space, products);
}

void ExpertGroup::forward(Pass pass, const ExpertRows& rows) const {
  const ExpertScratch scratch(pass.scratch, any(), pass.dtype, rows_);
  const Matrix& inner = rows.up.empty() ? scratch.up : rows.up;
  project(pass, &Expert::up, rows.input, inner);
  any().nonlinearity.forward(pass, {inner}, scratch.activated);
  project(pass, &Expert::down, scratch.activated, rows.result);
}

// A weight's gradient is the product of the output with its gradient. Taken before the last layer,
// it needs no output kept or recomputed.
void ExpertGroup::backward(Pass pass, const ExpertRows& rows) const {
  const ExpertScratch scratch(pass.scratch, any(), pass.dtype, rows_);
  const Nonlinearity& nonlinearity = any().nonlinearity;
  const Matrix& inner = rows.up.empty() ? scratch.up : rows.up;
  const Matrix& dy = rows.d_output;
  const Activation identity{Activation::identity};
  if (rows.up.empty()) project(pass, &Expert::up, rows.input, inner);
  nonlinearity.forward(pass, {inner}, scratch.activated);
  input_gradient(pass, &Expert::down, dy, scratch.d_activated);
  pass.kernels.gate_backward(pass.space, {identity, rows.weights, scratch.activated}, {},
                             {scratch.d_activated, rows.d_weights, scratch.d_activated});
  if (any().down.bias >= 0) {
    for (const Member& member : members_) {
      const Matrix biases{pass.weight(member.expert->down.bias).data, dy.dtype, member.rows,
                          dy.columns, 0};
      pass.kernels.gate_backward(
          pass.space, {identity, member.part_of(rows.weights), biases}, {},
          {member.part_of(dy), member.part_of(scratch.of_bias), member.part_of(dy)});
    }
    pass.kernels.blend(pass.space, {.source = scratch.of_bias, .addend = rows.d_weights},
                       rows.d_weights);
  } else {
    pass.kernels.gate(pass.space, {identity, rows.weights, dy}, dy);
  }
  add_weight_gradients(pass, &Expert::down, scratch.activated, dy);
  nonlinearity.backward(pass, {inner}, scratch.activated, scratch.d_activated, {scratch.d_up});
  add_weight_gradients(pass, &Expert::up, rows.input, scratch.d_up);
  input_gradient(pass, &Expert::up, scratch.d_up, rows.result);
}

Index Expert::scratch_bytes(Arithmetic arithmetic, Index rows) const {
  Carver counter;
  [[maybe_unused]] const ExpertScratch counted(counter, *this, arithmetic.dtype, rows);
  return counter.used() +
         std::max(up.scratch_bytes(arithmetic, rows), down.scratch_bytes(arithmetic, rows));
}

}  // namespace lockstep
