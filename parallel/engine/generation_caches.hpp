#pragma once

#include <vector>

#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// What each layer keeps from one pass to the next while generating.
class GenerationCaches {
 public:
  explicit GenerationCaches(RankContext& rank) {
    const Workload& work = rank.work;
    const auto allocate = [&](DType dtype, Index rows, Index columns) {
      const Extent memory =
          rank.arena.allocate(Tier::device, "key-value cache", rows * columns * size_of(dtype));
      return memory.bytes == 0 ? Matrix{} : Matrix::dense(memory.data(), dtype, rows, columns);
    };
    for (const auto& layer : work.model.layers) {
      const CacheNeed need = layer->cache_need();
      const Matrix cache = need.lender >= 0 ? caches_[need.lender]
                                            : allocate(work.dtype, work.cache_tokens, need.columns);
      caches_.push_back(cache);
      states_.push_back(allocate(DType::fp32, work.cache_sequences, need.state_floats));
    }
  }

  void lend(int unit, Pass& pass) const {
    pass.cache = caches_[unit];
    pass.states = states_[unit];
  }

 private:
  std::vector<Matrix> caches_, states_;
};

}  // namespace lockstep
