#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// A place in the data: whole passes over it, and rows of the next.
struct DataPosition {
  Index epoch = 0;
  Index row = 0;
};

/// Which rows each step trains on, as a pure function of the recipe and the step.
class DataOrder {
 public:
  /// An order that `is_listed` shuffles a list of all rows. Another order is computed row by row.
  DataOrder(Index rows, Index global_batch, bool shuffle, std::uint64_t seed,
            bool is_listed = true);

  /// An epoch's last, short batch is a step of its own.
  Index steps_per_epoch() const { return ceil_div(rows_, global_batch_); }

  /// `step` counts from 1. The result is valid until the next call.
  std::span<const Index> rows_of(Index step);

  /// Makes the steps after `step` go on from `position`, whatever the batch size was up to there.
  void continue_from(Index step, DataPosition position);
  DataPosition position_after(Index step) const;
  /// Passes over the data, counted in steps.
  double epochs_after(Index step) const;

 private:
  void arrange(Index epoch);

  Index rows_;
  Index global_batch_;
  bool shuffle_;
  std::uint64_t seed_;
  bool is_listed_;
  Index origin_step_ = 0;
  DataPosition origin_;
  Index epoch_ = -1;
  std::vector<Index> order_;  ///< Of the epoch if it is listed, and else of the step.
};

}  // namespace lockstep
