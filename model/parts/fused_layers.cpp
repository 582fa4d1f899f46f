#include "model/parts/fused_layers.hpp"

#include "model/parts/weight_term.hpp"

namespace lockstep {

FusedLayers::Memory::Memory(Carver& memory, DType dtype, std::span<const Linear> layers,
                            Index rows) {
  Index ranks = 0;
  Index outputs = 0;
  for (const Linear& layer : layers) {
    ranks += layer.adapter ? layer.adapter->rank : 0;
    outputs += layer.outputs;
  }
  if (ranks == 0) return;
  a = memory.matrix(dtype, ranks, layers.front().inputs);
  b = memory.matrix(dtype, outputs, ranks);
  inner = memory.matrix(dtype, rows, ranks);
  d_inner = memory.matrix(dtype, rows, ranks);
}

FusedLayers::FusedLayers(const Pass& pass, std::span<const Linear> layers, const Matrix& weights,
                         Index rows)
    : pass_(pass),
      layers_(layers),
      weights_(weights),
      rest_(pass.scratch),
      memory_(rest_, pass.dtype, layers, rows) {
  const std::optional<Adapter>& only = layers.front().adapter;
  if (layers.size() == 1 && only) memory_.a = pass.weight(only->a);
}

std::optional<FusedLayers> FusedLayers::of(const Pass& pass, std::span<const Linear> layers,
                                           const Matrix& input, const Matrix& outputs) {
  if (!pass.can_fuse({input, outputs})) return std::nullopt;
  const std::optional<Matrix> weights = joined_weights(pass, layers);
  const auto suits = [&](const Linear& layer) {
    const std::optional<Adapter>& adapter = layer.adapter;
    return !layer.stores_inputs_first &&
           (!adapter || (adapter->rank % 8 == 0 && !adapter->dropout.by_token(pass).is_on()));
  };
  if (!weights || !pass.can_fuse({*weights}) || !std::ranges::all_of(layers, suits))
    return std::nullopt;
  return FusedLayers(pass, layers, *weights, input.rows);
}

// On every GPU, so that a build without one plans enough.
Index FusedLayers::scratch_bytes(Arithmetic arithmetic, std::span<const Linear> layers,
                                 Index rows) {
  if (!arithmetic.needs.joins_products || arithmetic.dtype != DType::bf16) return 0;
  Carver counter;
  const Memory memory(counter, arithmetic.dtype, layers, rows);
  counter.matrix(DType::fp32, memory.a.rows, std::max(memory.a.columns, memory.b.rows));
  return counter.used();
}

template <class Body>
void FusedLayers::for_each_adapter(const Body& body) const {
  Index first_output = 0;
  Index first_rank = 0;
  for (const Linear& layer : layers_) {
    if (layer.adapter) {
      body(*layer.adapter, Block{first_output, layer.outputs, first_rank});
      first_rank += layer.adapter->rank;
    }
    first_output += layer.outputs;
  }
}

void FusedLayers::join_adapters() const {
  const Kernels& kernels = pass_.kernels;
  if (layers_.size() > 1) kernels.fill(pass_.space, 0, memory_.b);
  for_each_adapter([&](const Adapter& adapter, Block at) {
    if (layers_.size() > 1) {
      kernels.convert(pass_.space, pass_.weight(adapter.a),
                      memory_.a.row_range(at.first_rank, adapter.rank));
    }
    kernels.blend(
        pass_.space, {.source = pass_.weight(adapter.b), .factor = adapter.scale},
        memory_.b.row_range(at.first_output, at.outputs).column_range(at.first_rank, adapter.rank));
  });
}

Products FusedLayers::of_outputs(const Matrix& x) const {
  if (memory_.a.empty()) return {x, transposed(weights_)};
  join_adapters();
  pass_.kernels.matmul(pass_.space, plain(x), transposed(memory_.a), {}, memory_.inner);
  return {x, transposed(weights_), memory_.inner, memory_.b};
}

Products FusedLayers::of_input_gradient(const Matrix& dy) const {
  if (memory_.a.empty()) return {dy, plain(weights_)};
  join_adapters();
  pass_.kernels.matmul(pass_.space, plain(dy), plain(memory_.b), {}, memory_.d_inner);
  return {dy, plain(weights_), memory_.d_inner, memory_.a};
}

void FusedLayers::add_adapter_gradients(const Matrix& x, const Matrix& dy) const {
  if (memory_.a.empty()) return;
  const Kernels& kernels = pass_.kernels;
  kernels.matmul(pass_.space, plain(x), transposed(memory_.a), {}, memory_.inner);
  std::vector<Terms::Tensor> all_a;
  for_each_adapter([&](const Adapter& adapter, Block at) {
    const Matrix inner = memory_.inner.column_range(at.first_rank, adapter.rank);
    kernels.blend(pass_.space, {.source = inner, .factor = adapter.scale}, inner);
    add_weight_product(pass_, rest_, dy.column_range(at.first_output, at.outputs), inner,
                       {{at.outputs * adapter.rank, pass_.gradient(adapter.b)}});
    all_a.push_back({adapter.rank * x.columns, pass_.gradient(adapter.a)});
  });
  add_weight_product(pass_, rest_, memory_.d_inner, x, std::move(all_a));
}

}  // namespace lockstep
