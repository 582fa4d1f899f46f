#pragma once

#include <algorithm>
#include <vector>

#include "model/unit.hpp"

namespace lockstep {

/// Starts the residual stream with each token's row of a table.
class Embedding : public Layer {
 public:
  /// Look-ups of `padding_token` add no gradient, as with PyTorch's `padding_idx`; -1 is none.
  Embedding(GroupId group, TensorId table, Token padding_token)
      : Layer({group}), table_(table), padding_token_(padding_token) {}

  MemoryNeed memory_need(BatchSize /*size*/, Arithmetic /*arithmetic*/) const override {
    return {};
  }

  bool backward_needs_weights() const override { return false; }

  /// The count of the most frequent token.
  Index gradient_terms(const MicroBatch& batch) const override {
    if (batch.tokens.empty()) return 0;
    std::vector<std::int32_t> counts(std::ranges::max(batch.tokens) + 1);
    std::int32_t most = 0;
    for (const Token token : batch.tokens) most = std::max(most, ++counts[token]);
    return most;
  }

  void forward(Pass pass, const Matrix& /*input*/, const Matrix& output) const override {
    if (output.empty()) return;
    pass.kernels.gather_rows(pass.space, pass.weights[table_], pass.batch.tokens, output);
  }

  void backward(Pass pass, const Matrix& /*input*/, const Matrix& gradient) const override {
    pass.kernels.add_embedding_gradient(pass.space, gradient, pass.batch.tokens, padding_token_,
                                        pass.gradients[table_]);
  }

 private:
  TensorId table_;
  Token padding_token_;
};

}  // namespace lockstep
