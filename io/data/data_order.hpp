#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "io/data/mixture.hpp"

namespace lockstep {

/// A place in the data: whole passes over it, and rows of the next.
struct DataPosition {
  Index epoch = 0;
  Index row = 0;
  std::vector<Index> drawn = {};  ///< In a mixture: the rows that each source has given so far.

  bool operator==(const DataPosition&) const = default;
};

/// Which rows each step trains on, as a pure function of the recipe and the step.
class DataOrder {
 public:
  /// An order that `is_listed` shuffles a list of all rows. Another order is computed row by row.
  DataOrder(Index rows, Index global_batch, bool shuffle, std::uint64_t seed,
            bool is_listed = true);
  /// The sources lie end to end, and have so many rows each. An epoch draws as many rows as they
  /// have together, while each source makes passes of its own.
  DataOrder(std::shared_ptr<const Mixture> mixture, const std::vector<Index>& source_rows,
            Index global_batch, bool shuffle, std::uint64_t seed);

  /// An epoch's last, short batch is a step of its own.
  Index steps_per_epoch() const { return ceil_div(rows_, global_batch_); }

  /// `step` counts from 1. The result is valid until the next call.
  std::span<const Index> rows_of(Index step);

  /// Makes the steps after `step` go on from `position`, whatever the batch size and the weights
  /// were up to there.
  void continue_from(Index step, const DataPosition& position);
  DataPosition position_after(Index step) const;
  /// Passes over the data, counted in steps.
  double epochs_after(Index step) const;

 private:
  struct Source {
    Index first_row;
    Index rows;
    Index lead = 0;  ///< The rows that it has given, less its turns under the present weights.
  };

  void arrange(Index epoch);
  /// The epoch and the row in it.
  std::pair<Index, Index> place_after(Index step) const;
  Index drawn_before(Index draw, Index source) const;
  Index mixed_row(Index draw) const;

  Index rows_;
  Index global_batch_;
  bool shuffle_;
  std::uint64_t seed_;
  bool is_listed_;
  Index origin_step_ = 0;
  DataPosition origin_;
  Index epoch_ = -1;
  std::vector<Index> order_;  ///< Of the epoch if it is listed, and else of the step.
  std::shared_ptr<const Mixture> mixture_;
  std::vector<Source> sources_;
};

}  // namespace lockstep
