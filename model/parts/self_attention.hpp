#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/sublayer.hpp"

namespace lockstep {

/// In the order in which they act.
struct AttentionParts {
  AttentionShape shape;
  Projections projections;  ///< All queries, then keys, then values, unless they are grouped.
  bool is_grouped = false;  ///< Each key head's queries, key and value follow each other.
  std::optional<Norm> query_norm = {}, key_norm = {};
  std::optional<float> clip = {};
  bool rotates = false;
  float score_factor = 1;  ///< Besides the usual 1 / sqrt(head size).
  AttentionMask mask = {};
  DropoutSite dropout = {};
  Linear output = {};
};

class SelfAttention : public Sublayer {
 public:
  explicit SelfAttention(AttentionParts parts) : parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  Index cache_columns() const override { return 2 * parts_.shape.key_width(); }
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  AttentionParts parts_;
};

}  // namespace lockstep
