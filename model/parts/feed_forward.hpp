#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/nonlinearity.hpp"
#include "model/parts/sublayer.hpp"

namespace lockstep {

/// down(nonlinearity(up(x))), where `up` is one layer or two.
class FeedForward : public Sublayer {
 public:
  FeedForward(Projections up, const Nonlinearity& nonlinearity, const Linear& down)
      : up_(std::move(up)), nonlinearity_(nonlinearity), down_(down) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  bool is_cheap_to_repeat() const override { return true; }
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  struct Scratch;

  std::vector<Matrix> carve_up(Carver& memory, Arithmetic arithmetic, Index tokens) const;
  /// Empty unless a product can apply the nonlinearity.
  std::optional<GatedRows> gated_rows(const Pass& pass, const std::vector<Matrix>& up,
                                      const Matrix& activated) const;

  Projections up_;
  Nonlinearity nonlinearity_;
  Linear down_;
};

}  // namespace lockstep
