#include "model/parts/linear.hpp"

#include "model/parts/bias.hpp"
#include "model/parts/fused_layers.hpp"
#include "model/parts/weight_term.hpp"

namespace lockstep {
namespace {

void count_weight_term(Carver& counter, const KernelNeeds& needs, Index rows, Index columns) {
  if (needs.stages_weight_terms) counter.matrix(DType::fp32, rows, columns);
}

Operand token_rows(const Pass& pass, const Matrix& x) { return {x, false, pass.has_lone_rows}; }

/// Adds transpose(left) right as one term.
void add_product(const Pass& pass, Carver memory, const Matrix& left, const Matrix& right,
                 TensorId tensor) {
  add_weight_product(pass, memory, left, right,
                     {{left.columns * right.columns, pass.gradient(tensor)}});
}

/// An adapter at work. Its inner activations are so cheap that each use computes them anew.
class Adaptation {
 public:
  struct Memory {
    Matrix inner, dropped;

    Memory(Carver& memory, const Linear& layer, DType dtype, Index rows) {
      inner = memory.matrix(dtype, rows, layer.adapter->rank);
      if (layer.adapter->dropout.rate > 0) dropped = memory.matrix(dtype, rows, layer.inputs);
    }
  };

  Adaptation(const Pass& pass, const Linear& layer, Index rows)
      : pass_(pass),
        adapter_(*layer.adapter),
        rest_(pass.scratch),
        memory_(rest_, layer, pass.dtype, rows),
        dropout_(adapter_.dropout.by_token(pass)) {}

  void add_output(const Matrix& x, const Matrix& y) const {
    multiply(inner(dropped(x), transposed(a())), transposed(b()), y, y);
  }

  void add_input_gradient(const Matrix& dy, const Matrix& dx) const {
    if (!dropout_.is_on()) return multiply(inner(dy, plain(b())), plain(a()), dx, dx);
    multiply(inner(dy, plain(b())), plain(a()), {}, memory_.dropped);
    pass_.kernels.blend(pass_.space, {.source = memory_.dropped, .dropout = dropout_, .addend = dx},
                        dx);
  }

  void add_weight_gradients(const Matrix& x, const Matrix& dy) const {
    const Matrix input = dropped(x);
    add_product(pass_, rest_, dy, inner(input, transposed(a())), adapter_.b);
    add_product(pass_, rest_, inner(dy, plain(b())), input, adapter_.a);
  }

 private:
  Matrix a() const { return pass_.weight(adapter_.a); }
  Matrix b() const { return pass_.weight(adapter_.b); }

  void multiply(const Matrix& left, Operand right, const Matrix& addend, const Matrix& out) const {
    pass_.kernels.matmul(pass_.space, token_rows(pass_, left), right, addend, out);
  }

  Matrix dropped(const Matrix& x) const {
    if (!dropout_.is_on()) return x;
    pass_.kernels.blend(pass_.space, {.source = x, .dropout = dropout_}, memory_.dropped);
    return memory_.dropped;
  }

  /// The scale goes here, where there are the fewest elements.
  Matrix inner(const Matrix& left, Operand right) const {
    multiply(left, right, {}, memory_.inner);
    pass_.kernels.blend(pass_.space, {.source = memory_.inner, .factor = adapter_.scale},
                        memory_.inner);
    return memory_.inner;
  }

  const Pass& pass_;
  const Adapter& adapter_;
  Carver rest_;
  Memory memory_;
  Dropout dropout_;
};

/// With no stride, one row of biases stands for all, and is added while a product is in registers.
Matrix for_each_row_of(const Matrix& y, const Matrix& biases) {
  return {biases.data, y.dtype, y.rows, y.columns, 0};
}

void add_bias_gradient(const Pass& pass, const Linear& layer, const Matrix& dy) {
  if (layer.bias >= 0 && !layer.is_frozen) add_bias_gradient(pass, dy, layer.bias);
}

/// Without adapters, a plain product does as well.
std::optional<FusedLayers> fused_with_adapters(const Pass& pass, std::span<const Linear> layers,
                                               const Matrix& input, const Matrix& outputs,
                                               const Matrix& addend = {}) {
  const auto is_adapted = [](const Linear& layer) { return layer.adapter.has_value(); };
  if (std::ranges::none_of(layers, is_adapted) || !pass.can_fuse({addend})) return std::nullopt;
  return FusedLayers::of(pass, layers, input, outputs);
}

struct Joined {
  Matrix weights, outputs;
};

/// Layers as one, if their weights follow each other and their outputs lie side by side.
std::optional<Joined> joined(const Pass& pass, const std::vector<Linear>& layers,
                             const std::vector<Matrix>& outputs) {
  if (!pass.needs.joins_products || layers.size() == 1) return std::nullopt;
  const std::optional<Matrix> weights = joined_weights(pass, layers);
  Matrix all = outputs.front().column_range(0, 0);
  for (const Matrix& own : outputs) {
    if (own.data != all.address(0, all.columns)) return std::nullopt;
    all.columns += own.columns;
  }
  // Matrices of one row may follow each other without being parts of one.
  if (!weights || all.columns > all.stride) return std::nullopt;
  return Joined{*weights, all};
}

}  // namespace

std::optional<Matrix> joined_weights(const Pass& pass, std::span<const Linear> layers) {
  Matrix all = pass.weight(layers.front().weight).row_range(0, 0);
  for (const Linear& layer : layers) {
    if (pass.weight(layer.weight).data != all.address(all.rows, 0)) return std::nullopt;
    all.rows += layer.outputs;
  }
  return all;
}

void Linear::forward(const Pass& pass, const Matrix& x, const Matrix& y,
                     const Matrix& addend) const {
  const bool adds_bias = bias >= 0 && addend.empty() && y.dtype == pass.dtype;
  const Matrix base = adds_bias ? for_each_row_of(y, pass.weight(bias)) : addend;
  const std::optional<FusedLayers> fused = fused_with_adapters(pass, {this, 1}, x, y, base);
  if (fused) {
    pass.kernels.matmul_sum(pass.space, fused->of_outputs(x), base, y);
  } else {
    pass.kernels.matmul(pass.space, token_rows(pass, x),
                        {pass.weight(weight), !stores_inputs_first}, base, y);
  }
  if (bias >= 0 && !adds_bias) pass.kernels.blend(pass.space, {y, pass.weight(bias)}, y);
  if (adapter && !fused) Adaptation(pass, *this, x.rows).add_output(x, y);
}

void Linear::input_gradient(const Pass& pass, const Matrix& dy, const Matrix& dx,
                            const Matrix& addend) const {
  if (const auto fused = fused_with_adapters(pass, {this, 1}, dx, dy, addend)) {
    return pass.kernels.matmul_sum(pass.space, fused->of_input_gradient(dy), addend, dx);
  }
  pass.kernels.matmul(pass.space, plain(dy), {pass.weight(weight), stores_inputs_first}, addend,
                      dx);
  if (adapter) Adaptation(pass, *this, dy.rows).add_input_gradient(dy, dx);
}

void Linear::add_weight_gradients(const Pass& pass, const Matrix& x, const Matrix& dy) const {
  if (!is_frozen) {
    add_product(pass, pass.scratch, stores_inputs_first ? x : dy, stores_inputs_first ? dy : x,
                weight);
  }
  add_bias_gradient(pass, *this, dy);
  if (adapter) Adaptation(pass, *this, x.rows).add_weight_gradients(x, dy);
}

Index Linear::scratch_bytes(Arithmetic arithmetic, Index rows) const {
  Carver counter;
  if (bias >= 0 && !is_frozen) carve_bias_scratch(counter, arithmetic.needs, rows, outputs);
  if (!is_frozen) count_weight_term(counter, arithmetic.needs, outputs, inputs);
  if (adapter) {
    [[maybe_unused]] const Adaptation::Memory counted(counter, *this, arithmetic.dtype, rows);
    count_weight_term(counter, arithmetic.needs, adapter->rank, std::max(outputs, inputs));
  }
  return std::max(counter.used(), FusedLayers::scratch_bytes(arithmetic, {this, 1}, rows));
}

Index Projections::outputs() const {
  Index sum = 0;
  for (const Linear& layer : layers) sum += layer.outputs;
  return sum;
}

std::vector<Matrix> Projections::split(const Matrix& all) const {
  std::vector<Matrix> parts;
  Index first = 0;
  for (const Linear& layer : layers) {
    parts.push_back(all.column_range(first, layer.outputs));
    first += layer.outputs;
  }
  return parts;
}

void Projections::forward(const Pass& pass, const Matrix& x, const std::vector<Matrix>& ys) const {
  const std::optional<Joined> all = joined(pass, layers, ys);
  if (!all) {
    for (std::size_t i = 0; i < layers.size(); ++i) layers[i].forward(pass, x, ys[i]);
    return;
  }
  Pass rest = pass;
  Matrix addend;
  if (layers.front().bias >= 0) {
    const Matrix biases = rest.scratch.matrix(pass.dtype, 1, outputs());
    const std::vector<Matrix> parts = split(biases);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      pass.kernels.convert(pass.space, pass.weight(layers[i].bias), parts[i]);
    }
    addend = for_each_row_of(all->outputs, biases);
  }
  if (const auto fused = fused_with_adapters(rest, layers, x, all->outputs)) {
    return pass.kernels.matmul_sum(pass.space, fused->of_outputs(x), addend, all->outputs);
  }
  pass.kernels.matmul(pass.space, token_rows(pass, x), transposed(all->weights), addend,
                      all->outputs);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].adapter) Adaptation(pass, layers[i], x.rows).add_output(x, ys[i]);
  }
}

void Projections::backward(const Pass& pass, const Matrix& x, const std::vector<Matrix>& dys,
                           const Matrix& dx) const {
  const std::optional<Joined> all = joined(pass, layers, dys);
  if (!all) {
    for (std::size_t i = 0; i < layers.size(); ++i) {
      layers[i].add_weight_gradients(pass, x, dys[i]);
      layers[i].input_gradient(pass, dys[i], dx, i == 0 ? Matrix{} : dx);
    }
    return;
  }
  if (!layers.front().is_frozen) {
    std::vector<Terms::Tensor> tensors;
    tensors.reserve(layers.size());
    for (const Linear& layer : layers) {
      tensors.push_back({layer.outputs * layer.inputs, pass.gradient(layer.weight)});
    }
    add_weight_product(pass, pass.scratch, all->outputs, x, std::move(tensors));
  }
  for (std::size_t i = 0; i < layers.size(); ++i) add_bias_gradient(pass, layers[i], dys[i]);
  if (const auto fused = fused_with_adapters(pass, layers, dx, all->outputs)) {
    pass.kernels.matmul_sum(pass.space, fused->of_input_gradient(all->outputs), {}, dx);
    return fused->add_adapter_gradients(x, all->outputs);
  }
  pass.kernels.matmul(pass.space, plain(all->outputs), plain(all->weights), {}, dx);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].adapter) continue;
    const Adaptation adaptation(pass, layers[i], x.rows);
    adaptation.add_weight_gradients(x, dys[i]);
    adaptation.add_input_gradient(dys[i], dx);
  }
}

Index Projections::scratch_bytes(Arithmetic arithmetic, Index rows) const {
  const Linear& first = layers.front();
  Index most = Linear{-1, outputs(), first.inputs, first.is_frozen}.scratch_bytes(arithmetic, rows);
  Carver biases;
  if (arithmetic.needs.joins_products && first.bias >= 0)
    biases.matrix(arithmetic.dtype, 1, outputs());
  most = std::max(most, biases.used() + FusedLayers::scratch_bytes(arithmetic, layers, rows));
  for (const Linear& layer : layers) most = std::max(most, layer.scratch_bytes(arithmetic, rows));
  return most;
}

}  // namespace lockstep
