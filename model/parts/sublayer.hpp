#pragma once

#include "model/parts/pass.hpp"

namespace lockstep {

/// A block's mixer or its feed-forward: what it adds to the residual stream. `x` and `dy` have the
/// type of the pass, `dx` has its `product_type`, and the other matrices are fp32.
class Sublayer {
 public:
  Sublayer() = default;
  Sublayer(const Sublayer&) = delete;
  Sublayer& operator=(const Sublayer&) = delete;
  virtual ~Sublayer() = default;

  virtual MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const = 0;
  virtual CacheNeed cache_need() const { return {}; }
  /// Whether it sends tokens to experts, which are units of their own.
  virtual bool routes() const { return false; }
  /// Whether what it saves comes from plain products alone, whose cost does not grow with a row.
  virtual bool is_cheap_to_repeat() const { return false; }

  /// y = addend + sublayer(x). An empty `y` asks for the saved activations alone.
  virtual void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const = 0;
  virtual void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const = 0;
};

}  // namespace lockstep
