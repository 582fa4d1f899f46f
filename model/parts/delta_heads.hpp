#pragma once

#include "model/parts/delta_net.hpp"

namespace lockstep {

/// The parts of what a DeltaNet's projections write.
enum DeltaPart { of_queries, of_keys, of_values, of_gates, of_strengths, of_times, part_count };
using DeltaParts = std::array<Matrix, part_count>;

inline std::array<Index, part_count> part_widths(const DeltaShape& shape) {
  return {shape.key_width(),   shape.key_width(), shape.value_width(),
          shape.value_width(), shape.value_heads, shape.value_heads};
}

inline Index convolved_width(const DeltaShape& shape) {
  return 2 * shape.key_width() + shape.value_width();
}

/// The convolution and the delta rule, for some key heads and their value heads. No head's bits
/// depend on the others. The matrices that it is given have the columns of those heads alone.
class DeltaHeads {
 public:
  DeltaHeads(Carver& saved, Carver& scratch, const DeltaNetParts& net, HeadRange own, DType dtype,
             Index tokens);

  static DeltaShape shape_of(const DeltaNetParts& net, HeadRange own);
  /// What both passes take from `Pass::scratch`.
  Index scratch_bytes(Arithmetic arithmetic) const;

  void forward(const Pass& pass, const DeltaParts& parts, const Matrix& read) const;
  /// `d_read` may be the gradient of the values.
  void backward(const Pass& pass, const DeltaParts& parts, const Matrix& read, const Matrix& d_read,
                const DeltaParts& d_parts) const;

 private:
  /// Queries, keys and values after the convolution, and the first two after their norm. They are
  /// cheaper to repeat than to keep.
  struct Prepared {
    std::array<Matrix, 3> convolved;
    std::array<Matrix, 2> normed;

    Prepared(Carver& memory, const DeltaShape& shape, DType dtype, Index tokens);
  };

  /// Among the columns of the whole net's convolution.
  Index first_column(int part) const;
  Index first_value_head() const { return own_.first * shape_.heads_per_key(); }
  Convolution convolution_of(const Pass& pass, const DeltaParts& parts, int part) const;
  DeltaRule prepare_rule(const Pass& pass, const DeltaParts& parts, const Matrix& read) const;

  const DeltaNetParts& net_;
  HeadRange own_;
  DeltaShape shape_;
  Prepared heads_, d_heads_;
  Matrix chunk_states_;
  Matrix d_log_rates_, d_time_biases_, strips_, of_kernel_;
};

}  // namespace lockstep
