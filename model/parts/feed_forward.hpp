#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/sublayer.hpp"

namespace lockstep {

/// down(activation(up(x))). With no activation given it is SwiGLU, and `up` yields the gate and
/// then the linear part, from one layer or two.
class FeedForward : public Sublayer {
 public:
  FeedForward(Projections up, std::optional<Activation> activation, const Linear& down)
      : up_(std::move(up)), activation_(activation), down_(down) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  struct Scratch;

  std::vector<Matrix> carve_up(Carver& memory, Arithmetic arithmetic, Index tokens) const;
  std::pair<Matrix, Matrix> gate_and_linear(const std::vector<Matrix>& up) const;

  Projections up_;
  std::optional<Activation> activation_;
  Linear down_;
};

}  // namespace lockstep
