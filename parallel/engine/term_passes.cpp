#include "parallel/engine/term_passes.hpp"

#include <algorithm>

#include "model/parts/weight_term.hpp"

namespace lockstep {

TermPasses::TermPasses(const Workload& work)
    : term_bytes_(work.model.unit_count()),
      chunk_tokens_(work.chunk_tokens),
      largest_tokens_(work.largest.tokens) {
  if (!work.trains() || !work.arithmetic().needs.stages_weight_terms) return;
  const Model& model = work.model;
  const Index lane_tokens =
      chunk_tokens_ > 0 ? std::min(chunk_tokens_, largest_tokens_) : largest_tokens_;
  // The embedding adds rows to its tables directly.
  for (int unit = 1; unit < model.unit_count(); ++unit) {
    // Experts' terms are fused however few their tokens are.
    const bool is_fused = model.unit(unit).share_of_tokens() < 1
                              ? work.arithmetic().can_fuse({})
                              : work.arithmetic().fuses_weight_term(lane_tokens);
    for (const GroupId group : model.unit(unit).groups()) {
      for (const TensorId id : model.groups[group]) {
        const TensorSpec& tensor = model.tensors[id];
        if (tensor.frozen || tensor.shape.size() < 2) continue;
        stages_terms_ = true;
        if (is_fused && tensor.rows() % 8 == 0 && tensor.columns() % 8 == 0) continue;
        term_bytes_[unit] += HeldTerms::bytes_of(tensor.elements());
      }
    }
  }
}

Index TermPasses::lanes_together(int unit, const Placement& placement) const {
  if (term_bytes_[unit] == 0) return 1;
  const Index most =
      std::min<Index>(Terms::most_in_a_pass, 1 + placement.held_term_bytes / term_bytes_[unit]);
  const Chunking chunking{chunk_tokens_, placement.row_ranks};
  const Index lanes = chunking.cuts() ? chunking.rounds(largest_tokens_) : placement.wave;
  // As few passes as that allows, and of equal size, which takes the least memory.
  return ceil_div(lanes, ceil_div(lanes, most));
}

Index TermPasses::held_bytes(const Placement& placement) const {
  Index most = 0;
  for (int unit = 0; unit < std::ssize(term_bytes_); ++unit) {
    most = std::max(most, (lanes_together(unit, placement) - 1) * term_bytes_[unit]);
  }
  return most;
}

bool TermPasses::lack_memory(const Placement& placement) const {
  return held_bytes({.wave = placement.wave, .row_ranks = placement.row_ranks}) >
         placement.held_term_bytes;
}

}  // namespace lockstep
