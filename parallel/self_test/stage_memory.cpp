#include "parallel/self_test/stage_memory.hpp"

#include <algorithm>

#include "parallel/engine/newton_schulz.hpp"
#include "parallel/engine/shard_map.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/engine/weight_storage.hpp"

namespace lockstep::self_test {
namespace {

Index leg_bytes(const Mixer& mixer, const WaveShape& shape, const MemoryNeed& of_heads) {
  Carver of_chunk;
  for (const Leg leg : all_legs) rows_by_owner(of_chunk, mixer, leg, shape, shape.of_lane().tokens);
  return std::max(of_chunk.used(), of_heads.saved + of_heads.carried);
}

}  // namespace

UnitTensors::UnitTensors(const Workload& work, int unit, Carver& memory)
    : weights(work.model.tensors.size()), gradients(work.model.tensors.size()) {
  const Model& model = work.model;
  for (const GroupId group : model.unit(unit).groups()) {
    const ShardMap map(model.tensors, model.groups[group], 1);
    const StorageType type(work.dtype);
    const Index bytes = type.bytes_of(map.elements());
    const Extent stored{Tier::device, memory.array<std::byte>(bytes), 0, bytes};
    const bool is_trained = work.trains() && !is_frozen(model, group);
    Fixed* sums = is_trained ? memory.array<Fixed>(map.elements()) : nullptr;
    for (const auto& [id, offset, elements] : map.entries()) {
      const TensorSpec& tensor = model.tensors[id];
      weights[id] =
          type.matrix(type.slice(stored, offset, elements), tensor.rows(), tensor.columns());
      auto* rejected = memory.array<std::int32_t>(1);
      if (sums != nullptr) gradients[id] = {sums + offset, term_limit(1), rejected};
    }
  }
}

Routing made_up_routing(const Workload& work, const Placement& placement, Carver& indices,
                        Carver& values, Index tokens) {
  Routing routing{.shape = work.model.routing.value(), .is_rehearsed = true};
  routing.carve(indices, values, work.dtype, tokens,
                work.trains() && placement.recompute == Recompute::none);
  if (work.trains()) routing.carve_gradients(values, tokens);
  if (work.model.balance_weight > 0) routing.probability_slopes.resize(routing.shape.experts);
  return routing;
}

std::vector<TensorSpec> orthogonalised_shapes(const Workload& work) {
  std::vector<TensorSpec> all;
  for (const TensorSpec& tensor : work.model.tensors) {
    const bool is_wanted =
        work.trains() && !tensor.frozen && work.optimization.value().uses_muon(tensor);
    if (is_wanted && std::ranges::count(all, tensor.shape, &TensorSpec::shape) == 0)
      all.push_back(tensor);
  }
  return all;
}

std::vector<LegRows> rows_by_owner(Carver& memory, const Mixer& mixer, Leg leg,
                                   const WaveShape& shape, Index tokens) {
  std::vector<LegRows> all;
  for (int owner = 0; owner < shape.chunking.row_ranks; ++owner) {
    const HeadRange heads = mixer.heads_of(owner, shape.chunking.row_ranks);
    if (heads.count > 0)
      all.push_back(mixer.carve(memory, leg, heads, shape.arithmetic.dtype, tokens));
  }
  return all;
}

StageMemory::StageMemory(Carver& memory, const Workload& work, const Placement& placement) {
  const Model& model = work.model;
  const WaveShape shape = WaveShape::of(work, placement);
  const Index tokens = std::max(shape.of_lane().tokens, work.largest_generated.tokens);
  MemoryNeed most;
  Index tensor_bytes = 0;
  for (int unit = 0; unit < model.unit_count(); ++unit) {
    most.widen(model.unit(unit).memory_need(shape.of_lane(), shape.arithmetic));
    if (work.largest_generated.tokens > 0)
      most.widen(model.unit(unit).memory_need(work.largest_generated, work.arithmetic()));
    Carver counter;
    [[maybe_unused]] const UnitTensors counted(work, unit, counter);
    tensor_bytes = std::max(tensor_bytes, counter.used());
  }
  CacheNeed cached;
  Index planes = 1;
  Index of_legs = 0;
  for (const auto& layer : model.layers) {
    cached = {std::max(cached.columns, layer->cache_need().columns),
              std::max(cached.state_floats, layer->cache_need().state_floats)};
    planes = std::max(planes, layer->output_planes());
    if (!shape.chunking.cuts() || layer->mixer() == nullptr) continue;
    const MemoryNeed of_heads =
        layer->mixer()->owners_need(work.largest, placement.row_ranks, shape.arithmetic);
    most.widen({.scratch = of_heads.scratch});
    of_legs = std::max(of_legs, leg_bytes(*layer->mixer(), shape, of_heads));
  }
  for (const TensorSpec& tensor : orthogonalised_shapes(work))
    most.widen({.scratch = NewtonSchulz::scratch_bytes(work.arithmetic(), tensor)});
  const Index term_bytes = TermPasses(work).held_bytes(placement);
  losses = memory.array<float>(work.largest.tokens * model.objective->floats_per_target());
  if (model.objective->needs_teacher())
    teachers_scratch =
        memory.region(model.head->memory_need(shape.of_lane(), shape.arithmetic).scratch);
  tensors = memory.region(tensor_bytes);
  held_terms = {memory.array<std::byte>(term_bytes), static_cast<std::size_t>(term_bytes)};
  saved = memory.region(most.saved);
  scratch = memory.region(most.scratch);
  carried = memory.region(most.carried);
  legs = memory.region(of_legs);
  cache = memory.matrix(work.dtype, work.cache_tokens, cached.columns);
  states = memory.matrix(DType::fp32, work.cache_sequences, cached.state_floats);
  for (Matrix* each : {&shared, &shared_gradient})
    *each = memory.matrix(DType::fp32, tokens, model.shared_columns);
  Carver indices;
  Carver values;
  if (model.routing) made_up_routing(work, placement, indices, values, tokens);
  route_bytes = indices.used();
  routed = memory.region(values.used());
  output = memory.matrix(DType::fp32, planes * tokens, model.hidden);
  input = memory.matrix(DType::fp32, planes * tokens, model.hidden);
}

Index StageMemory::bytes_for(const Workload& work, const Placement& placement) {
  Carver counter;
  [[maybe_unused]] const StageMemory counted(counter, work, placement);
  return counter.used();
}

}  // namespace lockstep::self_test
