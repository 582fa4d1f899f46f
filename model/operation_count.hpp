#pragma once

#include <algorithm>
#include <vector>

#include "model/core/batch.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/kernels/attention_mask.hpp"

namespace lockstep {

/// The floating-point operations that training needs in one block's matrix products.
struct BlockOperations {
  double per_token = 0;
  double per_attended_key = 0;
  AttentionMask mask = {};

  /// Sparse blocks of a mask count as dense ones.
  double of(const MicroBatch& batch) const {
    double keys = 0;
    for (std::size_t row = 0; row + 1 < batch.row_starts.size(); ++row) {
      const double length = batch.row_starts[row + 1] - batch.row_starts[row];
      const double most = mask.window > 0 ? std::min<double>(mask.window, length) : length;
      keys += length * most - (mask.is_causal ? most * (most - 1) / 2 : 0);
    }
    return per_token * static_cast<double>(batch.tokens.size()) + per_attended_key * keys;
  }
};

/// Those of a whole model, whatever a layout repeats.
struct OperationCount {
  std::vector<BlockOperations> blocks = {};
  double per_target = 0;

  /// Two for each weight in the forward product, the input's gradient and its own gradient.
  static double of_product(const TensorSpec& weight) {
    if (weight.shape.size() < 2) return 0;
    return (weight.frozen ? 4.0 : 6.0) * static_cast<double>(weight.elements());
  }

  double per_token() const {
    double sum = 0;
    for (const BlockOperations& block : blocks) sum += block.per_token;
    return sum;
  }

  double of(const MicroBatch& batch) const {
    double sum = per_target * static_cast<double>(batch.targets());
    for (const BlockOperations& block : blocks) sum += block.of(batch);
    return sum;
  }
};

}  // namespace lockstep
