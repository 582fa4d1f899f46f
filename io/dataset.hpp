#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "io/example.hpp"

namespace lockstep {

struct DatasetCounts {
  Index tokens = 0;
  Index targets = 0;
  Index longest_row = 0;
  Index cut_rows = 0;
  Index rows_without_target = 0;
  std::string first_without_target;  ///< Its file and line.
};

/// Tokenised rows in memory.
class Dataset {
 public:
  explicit Dataset(Index max_length) : max_length_(max_length) {}

  /// Keeps the start of an example that is too long. `origin` is where it came from.
  void add(const Example& example, const std::string& origin);

  Index rows() const { return std::ssize(starts_) - 1; }
  const DatasetCounts& counts() const { return counts_; }
  std::uint64_t fingerprint() const;
  /// The memory that it takes.
  Index bytes() const;

  /// Cuts `rows` into consecutive groups of `group_size`. Rows with no target are then left out,
  /// since they add nothing, and so are groups that this empties.
  std::vector<MicroBatch> micro_batches(std::span<const Index> rows, Index group_size) const;

  /// A bound on every micro-batch of up to `group_size` rows.
  BatchSize largest_batch(Index group_size) const;

 private:
  Index targets_in(Index row) const;
  Example example(Index row) const;

  Index max_length_;
  // A vector that grows would for a moment take half as much again as the data.
  std::deque<Token> ids_;
  std::deque<Token> labels_;
  std::deque<Index> starts_{0};
  DatasetCounts counts_;
};

}  // namespace lockstep
