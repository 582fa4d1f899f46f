#pragma once

#include <memory>

#include "model/parts/dropout_site.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/sublayer.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

enum class NormPlace {
  before,     ///< x + dropout(sublayer(norm(x)))
  on_branch,  ///< x + dropout(norm(sublayer(x)))
  after,      ///< norm(x + dropout(sublayer(x)))
};

/// The residual stream's gradient in the type of the pass. A norm's backward pass can write it for
/// the half before its own, which then need not read the gradient to round it.
struct RoundedGradient {
  Matrix room;             ///< From `carve_rounded`.
  bool is_given = false;   ///< It holds the gradient of this half's output.
  bool is_wanted = false;  ///< It is to hold that of this half's input.
};

/// Half of a block.
struct Residual {
  NormPlace place;
  Norm norm;
  std::unique_ptr<Sublayer> sublayer;
  DropoutSite dropout;

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const;
  void forward(Pass pass, const Matrix& input, const Matrix& output) const;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient,
                const RoundedGradient& copy) const;
};

/// A mixer, which lets tokens see each other, then a feed-forward, which takes each alone.
class TransformerBlock : public Layer {
 public:
  TransformerBlock(std::vector<GroupId> groups, Residual mixer, Residual feed_forward)
      : Layer(std::move(groups)),
        mixer_(std::move(mixer)),
        feed_forward_(std::move(feed_forward)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  Index cache_columns() const override { return mixer_.sublayer->cache_columns(); }
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

 private:
  /// Leaves `pass` with the memory of the second half, and returns one with that of the first.
  Pass take_first_half(Pass& pass) const;

  Residual mixer_;
  Residual feed_forward_;
};

}  // namespace lockstep
