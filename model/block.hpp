#pragma once

#include <memory>

#include "model/parts/dropout_site.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/transform.hpp"

namespace lockstep {

enum class NormPlace {
  before,     ///< x + dropout(transform(norm(x)))
  on_branch,  ///< x + dropout(norm(transform(x)))
  after,      ///< norm(x + dropout(transform(x)))
};

/// Half of a block.
struct Residual {
  NormPlace place;
  Norm norm;
  std::unique_ptr<Transform> transform;
  DropoutSite dropout;

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const;
  void forward(Pass pass, const Matrix& input, const Matrix& output) const;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const;
};

/// Attention, then a feed-forward network.
class Block : public Layer {
 public:
  Block(std::vector<GroupId> groups, Residual attention, Residual feed_forward)
      : Layer(std::move(groups)),
        attention_(std::move(attention)),
        feed_forward_(std::move(feed_forward)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  Index cache_columns() const override { return attention_.transform->cache_columns(); }
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

 private:
  /// Leaves `pass` with the memory of the second half, and returns one with that of the first.
  Pass take_first_half(Pass& pass) const;

  Residual attention_;
  Residual feed_forward_;
};

}  // namespace lockstep
