#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "model/parts/router.hpp"
#include "model/units/residual.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// Sends a block's output to experts, each through a norm of its own. Their sum becomes a second
/// plane of the stream, for the next block.
struct Branching {
  Norm router_norm;
  float router_factor = 1;
  Router router;
  Norm expert_norm;
};

/// In the order in which they act.
struct BlockParts {
  /// Usually a mixer, which lets tokens see each other, then a feed-forward, which takes each
  /// alone.
  std::vector<Residual> branches;
  bool is_parallel = false;  ///< All branches read the block's input.
  TensorId output_factor = -1;
  std::optional<Branching> branching = {};
};

class TransformerBlock : public Layer {
 public:
  TransformerBlock(std::vector<GroupId> groups, BlockParts parts)
      : Layer(std::move(groups)), parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  CacheNeed cache_need() const override { return parts_.branches.front().sublayer->cache_need(); }
  Index output_planes() const override { return parts_.branching ? 2 : 1; }
  bool routes() const override {
    return parts_.branching || parts_.branches.back().sublayer->routes();
  }
  const Mixer* mixer() const override {
    return dynamic_cast<const Mixer*>(parts_.branches.front().sublayer.get());
  }
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

 private:
  BlockParts parts_;
};

}  // namespace lockstep
