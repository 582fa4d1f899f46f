#pragma once

#include <optional>
#include <span>

#include "model/parts/linear.hpp"

namespace lockstep {

/// Layers with one input, as the factors of a fused product. Their adapters are one more pair of
/// factors, which spares a pass over the outputs: all A's lie one below the other, and the scaled
/// B's along a diagonal.
class FusedLayers {
 public:
  /// Empty unless the back end can take them. `outputs` holds those of all layers side by side, or
  /// their gradients. Biases are left to the caller.
  static std::optional<FusedLayers> of(const Pass& pass, std::span<const Linear> layers,
                                       const Matrix& input, const Matrix& outputs);
  static Index scratch_bytes(Arithmetic arithmetic, std::span<const Linear> layers, Index rows);

  // Both last as long as the pass's scratch memory.
  Products of_outputs(const Matrix& x) const;
  Products of_input_gradient(const Matrix& dy) const;

  /// After `of_input_gradient`.
  void add_adapter_gradients(const Matrix& x, const Matrix& dy) const;

 private:
  struct Memory {
    Matrix a, b, inner, d_inner;

    Memory(Carver& memory, DType dtype, std::span<const Linear> layers, Index rows);
  };

  /// Where an adapter's B lies.
  struct Block {
    Index first_output, outputs, first_rank;
  };

  FusedLayers(const Pass& pass, std::span<const Linear> layers, const Matrix& weights, Index rows);

  /// Calls `body(adapter, block)`.
  template <class Body>
  void for_each_adapter(const Body& body) const;
  void join_adapters() const;

  const Pass& pass_;
  std::span<const Linear> layers_;
  Matrix weights_;
  Carver rest_;
  Memory memory_;
};

}  // namespace lockstep
