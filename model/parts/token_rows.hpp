#pragma once

#include "model/parts/linear.hpp"

namespace lockstep {

/// Trained rows that stand in for those of some tokens in a frozen embedding or head, as PEFT's
/// trainable tokens do.
struct TokenRows {
  TensorId rows = -1;
  TensorId table = -1;
  Index width = 0;
  std::vector<Token> tokens = {};  ///< By row.

  Index count() const { return static_cast<Index>(tokens.size()); }
  /// -1 for a token that has none.
  std::int32_t row_of(Token token) const;

  // In an embedding, whose matrices have a row per token. The batch says where these tokens are.
  void look_up(const Pass& pass, const Matrix& looked_up) const;
  void add_look_up_gradient(const Pass& pass, const Matrix& gradient, Token padding_token) const;

  // In a head, whose logits have a column per token.
  void project(const Pass& pass, const Matrix& features, const Matrix& logits) const;
  /// Stands for the frozen `projection`'s `input_gradient`, and leaves zeros in these tokens'
  /// columns of `d_logits`.
  void project_backward(const Pass& pass, const Linear& projection, const Matrix& features,
                        const Matrix& d_logits, const Matrix& d_features) const;

  /// For either use.
  Index scratch_bytes(Arithmetic arithmetic, Index tokens_or_targets) const;
};

}  // namespace lockstep
