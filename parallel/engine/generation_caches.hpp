#pragma once

#include <vector>

#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// What each layer keeps from one pass to the next while generating.
class GenerationCaches {
 public:
  explicit GenerationCaches(RankContext& rank) : sequences_(rank.work.cache_sequences) {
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
      if (need.lender < 0 && !cache.empty()) own_caches_.push_back(cache);
      states_.push_back(allocate(DType::fp32, work.cache_sequences, need.state_floats));
    }
  }

  void lend(int unit, Pass& pass) const {
    pass.cache = caches_[unit];
    pass.states = states_[unit];
  }

  /// Gives one sequence the first `tokens` of another.
  void copy(const Compute& compute, Index from, Index to, Index tokens) const {
    const auto copy_rows = [&](const Matrix& all, Index rows, Index count) {
      compute.kernels.convert(compute.space, all.row_range(from * rows, count),
                              all.row_range(to * rows, count));
    };
    for (const Matrix& cache : own_caches_) copy_rows(cache, cache.rows / sequences_, tokens);
    for (const Matrix& states : states_) {
      if (!states.empty()) copy_rows(states, 1, 1);
    }
  }

  /// So that a place that no sequence has used gives finite values.
  void clear_states(const Compute& compute) const {
    for (const Matrix& states : states_) {
      if (!states.empty()) fill_zeros(compute.space, states.floats(), states.rows * states.columns);
    }
  }

 private:
  Index sequences_;
  std::vector<Matrix> caches_, own_caches_, states_;
};

}  // namespace lockstep
