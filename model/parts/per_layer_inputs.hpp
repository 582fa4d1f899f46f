#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/sublayer.hpp"

namespace lockstep {

/// A second, narrow embedding for each block: (norm(projection(embedding)) + factor table) /
/// sqrt(2). All blocks' lie side by side in the first columns of `Pass::shared`.
struct PerLayerInputs {
  TensorId table = -1;
  float factor = 1;
  Token padding_token = -1;
  Linear projection;
  Norm norm;

  void forward(Pass pass, const Matrix& embedded) const;
  /// Adds to the `gradient` of the embedding.
  void backward(Pass pass, const Matrix& embedded, const Matrix& gradient) const;
  Index scratch_bytes(Arithmetic arithmetic, Index tokens) const;
};

/// projection(activation(gate(x)) * input), with a block's own columns of those inputs.
class PerLayerGate : public Sublayer {
 public:
  PerLayerGate(const Linear& gate, Activation activation, Index column, const Linear& projection)
      : gate_(gate), activation_(activation), column_(column), projection_(projection) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  Matrix own(const Matrix& shared) const { return shared.column_range(column_, gate_.outputs); }

  Linear gate_;
  Activation activation_;
  Index column_;
  Linear projection_;
};

}  // namespace lockstep
