#pragma once

#include "model/parts.hpp"

namespace lockstep {

struct DecoderShape {
  Index hidden = 0;
  Index intermediate = 0;
  Index heads = 0;
  Index key_heads = 0;
  Index head_size = 0;

  Index query_width() const { return heads * head_size; }
  Index key_width() const { return key_heads * head_size; }
};

struct DecoderParts {
  RmsNorm attention_norm;
  Linear query, key, value, output;
  RmsNorm mlp_norm;
  Linear gate, up, down;
};

/// middle = input + attention(norm(input));  output = middle + swiglu(norm(middle))
class DecoderBlock : public Layer {
 public:
  DecoderBlock(GroupId group, const DecoderShape& shape, const DecoderParts& parts)
      : Layer({group}), shape_(shape), parts_(parts) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  void forward(Pass pass, const Matrix& input, const Matrix& output) const override;
  void backward(Pass pass, const Matrix& input, const Matrix& gradient) const override;

 private:
  DecoderShape shape_;
  DecoderParts parts_;
};

}  // namespace lockstep
