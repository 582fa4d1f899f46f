#pragma once

#include "model/parts/linear.hpp"
#include "model/parts/norm.hpp"
#include "model/parts/per_layer_inputs.hpp"
#include "model/parts/token_rows.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// factor * dropout(norm(projection(tokens' rows) + types' rows + positions' rows))
struct EmbeddingParts {
  TensorId tokens = -1;
  Token padding_token = -1;  ///< Its look-ups add no gradient, as with PyTorch's `padding_idx`.
  Index hidden = 0;
  std::optional<Linear> projection = {};
  TensorId types = -1;
  TensorId positions = -1;
  std::int32_t padding_position = -1;  ///< A row of them that gets no gradient.
  std::optional<Norm> norm = {};
  DropoutSite dropout = {};
  float factor = 1;
  std::optional<TokenRows> trained_rows = {};
  std::optional<PerLayerInputs> per_layer = {};
};

/// Starts the residual stream.
class Embedding : public Layer {
 public:
  Embedding(std::vector<GroupId> groups, EmbeddingParts parts)
      : Layer(std::move(groups)), parts_(std::move(parts)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  bool backward_needs_weights() const override {
    return parts_.norm || parts_.projection || parts_.per_layer;
  }
  Index gradient_terms(const MicroBatch& batch) const override;
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

 private:
  EmbeddingParts parts_;
};

}  // namespace lockstep
