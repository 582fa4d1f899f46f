#pragma once

#include <string>
#include <vector>

#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// Something that a probed pass used or computed.
struct Reading {
  std::string what;  ///< Such as "the output of model.layers.3".
  std::uint64_t checksum = 0;
  bool is_sound = true;  ///< Finite and, for a gradient, fit for an update.
  bool is_weight = false;
};

/// Looks at what one micro-batch's passes leave in device memory, in their order. It copies all
/// that it looks at to the host, so it is slow. It is collective over the row ranks, which all
/// get the same readings.
class Probe {
 public:
  /// Without `sums_gradients` the readings of gradients have no checksums, and cost little.
  Probe(RankContext& rank, bool sums_gradients) : rank_(rank), sums_gradients_(sums_gradients) {}

  /// A dense part of an output, and the number of its first element in the whole.
  struct Part {
    Matrix values;
    Index first = 0;
  };

  /// The head's output is its losses. Weights get a reading only if they and the output are bad.
  void after_forward(int unit, const std::vector<Matrix>& weights, std::span<const Part> output);
  void before_backward(int unit, const std::vector<Accumulator>& gradients);
  void after_backward(int unit, const std::vector<Accumulator>& gradients);

  const std::vector<Reading>& readings() const { return readings_; }

 private:
  std::vector<TensorId> tensors_of(int unit, Groups which) const;
  void read(const Part& part, Reading& reading) const;
  /// Adds up the row ranks' checksums. It is sound if it is on all of them.
  void share(Reading& reading) const;
  std::uint64_t checksum(TensorId tensor, const Accumulator& gradient) const;

  RankContext& rank_;
  bool sums_gradients_;
  std::vector<std::uint64_t> checksums_before_;
  std::vector<Reading> readings_;
};

}  // namespace lockstep
