#pragma once

#include <utility>

#include "model/parts/linear.hpp"
#include "model/parts/mixer.hpp"
#include "model/parts/norm.hpp"

namespace lockstep {

/// In the order in which they act.
struct DeltaNetParts {
  DeltaShape shape;
  /// Queries, keys, values, output gates, strengths and time steps, in four layers. If they are
  /// grouped there are two, and in each of these a key head's parts follow each other.
  Projections projections;
  bool is_grouped = false;
  TensorId convolution = -1;  ///< Over the queries, keys and values.
  Index taps = 0;
  TensorId log_rates = -1, time_biases = -1;
  Norm norm = {};  ///< Of each head's output.
  Linear output = {};
};

/// Gated DeltaNet: a mixer with a state of fixed size in place of keys and values.
class DeltaNet : public Mixer {
 public:
  explicit DeltaNet(DeltaNetParts parts) : parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  CacheNeed cache_need() const override;
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

  /// Each is a key head with its value heads.
  Index heads() const override { return parts_.shape.key_heads; }
  std::vector<Columns> columns(Leg leg, HeadRange own, DType dtype) const override;
  MemoryNeed mixing_need(BatchSize size, HeadRange own, Arithmetic arithmetic) const override;
  void mix(Pass pass, const Mixing& mixing) const override;
  void mix_backward(Pass pass, const Mixing& mixing) const override;

 private:
  DeltaNetParts parts_;
};

}  // namespace lockstep
