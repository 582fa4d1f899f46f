#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/token_rows.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// logits = cap(projection(factor * dropout(activation(inner(inner_dropout(norm(x)))))))
struct HeadParts {
  Index hidden = 0;
  std::optional<Norm> norm = {};
  DropoutSite inner_dropout = {};
  std::optional<Linear> inner = {};
  std::optional<Activation> activation = {};
  DropoutSite dropout = {};
  float factor = 1;
  Linear projection = {};
  std::optional<TokenRows> trained_rows = {};
  std::optional<Activation> cap = {};
  /// Stretches of logits that are minus infinity, as their first and their count.
  std::vector<std::pair<Index, Index>> masked = {};
};

/// Logits of tokens or of labels. Only positions with a target are
/// projected, a tile at a time, so the logits of a whole micro-batch never exist.
class LogitHead : public Head {
 public:
  LogitHead(std::vector<GroupId> groups, HeadParts parts)
      : Head(std::move(groups)), parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  Index gradient_terms(const MicroBatch& batch) const override {
    return ceil_div(batch.targets(), KernelNeeds::fewest_tile_targets);
  }
  void apply_loss(Pass pass, const Matrix& input, const Loss& loss,
                  const Matrix& gradient) const override;
  Matrix logits(Pass pass, const Matrix& input) const override;
  Matrix tile_logits(Pass pass, const Matrix& input, Index first, Index count) const override;

 private:
  HeadParts parts_;
};

}  // namespace lockstep
