#pragma once

#include <vector>

#include "parallel/engine/wave_shape.hpp"

namespace lockstep {

/// How many micro-batches of a wave, or chunks of one, share a pass over a unit's integer sums, and
/// the memory that this takes. Each term is rounded by itself, so the number may follow the layout.
class TermPasses {
 public:
  explicit TermPasses(const Workload& work);

  /// Whether the back end holds any terms in fp32, which a GPU's does.
  bool can_be_shared() const { return stages_terms_; }
  Index lanes_together(int unit, const Placement& placement) const;
  Index held_bytes(const Placement& placement) const;
  /// Whether more `held_term_bytes` would save a pass.
  bool lack_memory(const Placement& placement) const;

 private:
  std::vector<Index> term_bytes_;  ///< By unit, of one lane.
  bool stages_terms_ = false;
  Index chunk_tokens_, largest_tokens_;
};

}  // namespace lockstep
