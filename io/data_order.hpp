#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Which rows each step trains on, as a pure function of the recipe and the step.
class DataOrder {
 public:
  DataOrder(Index rows, Index global_batch, bool shuffle, std::uint64_t seed);

  /// An epoch's last, short batch is a step of its own.
  Index steps_per_epoch() const { return ceil_div(std::ssize(order_), global_batch_); }

  /// `step` counts from 1. The result is valid until the next call.
  std::span<const Index> rows_of(Index step);

 private:
  void arrange(Index epoch);

  Index global_batch_;
  bool shuffle_;
  std::uint64_t seed_;
  Index epoch_ = -1;
  std::vector<Index> order_;
};

}  // namespace lockstep
