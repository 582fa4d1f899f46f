#pragma once

#include "model/unit.hpp"

namespace lockstep {

/// What a block adds to the residual stream. `x` and `dy` have the type of the pass, and the other
/// matrices are fp32.
class Transform {
 public:
  Transform() = default;
  Transform(const Transform&) = delete;
  Transform& operator=(const Transform&) = delete;
  virtual ~Transform() = default;

  virtual MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const = 0;
  virtual Index cache_columns() const { return 0; }

  /// y = addend + transform(x). An empty `y` asks for the saved activations alone.
  virtual void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const = 0;
  virtual void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const = 0;
};

}  // namespace lockstep
