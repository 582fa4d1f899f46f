#pragma once

#include "parallel/engine/wave_shape.hpp"

namespace lockstep::self_test {

/// A unit's weights and sums, laid out as an engine's stores have them.
struct UnitTensors {
  std::vector<Matrix> weights;
  std::vector<Accumulator> gradients;

  UnitTensors(const Workload& work, int unit, Carver& memory);
};

Routing made_up_routing(const Workload& work, const Placement& placement, Carver& indices,
                        Carver& values, Index tokens);

/// One of each shape.
std::vector<TensorSpec> orthogonalised_shapes(const Workload& work);

/// What a chunk has of a leg, for every owner of heads.
std::vector<LegRows> rows_by_owner(Carver& memory, const Mixer& mixer, Leg leg,
                                   const WaveShape& shape, Index tokens);

/// What one micro-batch needs in any one unit. An engine keeps about as much on the device, or
/// more.
struct StageMemory {
  Carver tensors, saved, scratch, teachers_scratch;
  Carver carried, legs;  ///< With chunks. The legs are those of a chunk or those of heads.
  std::span<std::byte> held_terms;
  Matrix input, output, cache, states;
  Matrix shared, shared_gradient;
  Carver routed;
  Index route_bytes = 0;  ///< Of indices, which lie apart so that no trial overwrites them.
  float* losses = nullptr;

  StageMemory(Carver& memory, const Workload& work, const Placement& placement);
  static Index bytes_for(const Workload& work, const Placement& placement);
};

}  // namespace lockstep::self_test
