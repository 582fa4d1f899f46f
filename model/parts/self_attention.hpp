#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/mixer.hpp"
#include "model/parts/norm.hpp"

namespace lockstep {

/// Keys and values that several layers attend to. They lie side by side in `Pass::shared`.
struct SharedKeys {
  Index column = 0;
  int lender = -1;  ///< The unit that makes them, or -1 in that unit.
};

/// In the order in which they act.
struct AttentionParts {
  AttentionShape shape;
  Projections projections;       ///< All queries, then keys, then values, unless they are grouped.
  bool is_grouped = false;       ///< Each key head's queries, key and value follow each other.
  bool gates_output = false;     ///< Each query is followed by a gate for its head's output.
  bool values_are_keys = false;  ///< The values have no projection of their own.
  std::optional<Norm> query_norm = {}, key_norm = {}, value_norm = {};
  std::optional<float> clip = {};
  std::optional<std::size_t> rotary = {};  ///< Its number in the model.
  std::optional<SharedKeys> shared_keys = {};
  float score_factor = 1;  ///< Besides the usual 1 / sqrt(head size).
  float score_cap = 0;
  AttentionMask mask = {};
  TensorId sinks = -1;
  DropoutSite dropout = {};
  Linear output = {};
  bool shares_prefixes = false;  ///< As its model does, which takes more scratch memory.

  bool borrows_keys() const { return shared_keys && shared_keys->lender >= 0; }
  /// `heads` are the queries, the keys and the values.
  Attention arguments(const Pass& pass, const std::array<Matrix, 3>& heads, const Matrix& attended,
                      const Matrix& log_sums) const;
};

class SelfAttention : public Mixer {
 public:
  explicit SelfAttention(AttentionParts parts) : parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  CacheNeed cache_need() const override {
    return {2 * parts_.shape.key_width(), 0, parts_.shared_keys.value_or(SharedKeys{}).lender};
  }
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

  Index heads() const override { return parts_.shape.heads; }
  Index head_period() const override { return parts_.shape.heads / parts_.shape.key_heads; }
  std::vector<Columns> columns(Leg leg, HeadRange own, DType dtype) const override;
  MemoryNeed mixing_need(BatchSize size, HeadRange own, Arithmetic arithmetic) const override;
  void mix(Pass pass, const Mixing& mixing) const override;
  void mix_backward(Pass pass, const Mixing& mixing) const override;

 private:
  /// For a chunk's first half. `sums` is fp32, and as wide as two heads.
  void send_heads(const Pass& pass, const std::array<Matrix, 3>& heads) const;
  void receive_gradients(const Pass& pass, const std::array<Matrix, 3>& gradients,
                         const Matrix& sums) const;

  AttentionParts parts_;
};

}  // namespace lockstep
