#pragma once

#include "parallel/self_test/trial.hpp"

namespace lockstep::self_test {

/// Sorted lines of a matrix: the first, the last, and one of each block of 64. A short extent has
/// smaller blocks, and each `thinning` doubles their size.
std::vector<std::int32_t> sampled_lines(Index extent, int thinning);

/// The elements of an argument at some of its rows and columns.
struct Sample {
  const Argument* argument;
  std::vector<std::int32_t> rows, columns;  ///< Empty for all.
  Grid copy;                                ///< Dense. It has memory once it is placed.
  std::int32_t* lines = nullptr;            ///< The rows and then the columns, on the device.

  Sample(const Argument& of, int thinning);

  void carve(Carver& memory);
  /// Fills the copy from the argument.
  void take(const ExecSpace& space) const;
  /// Of the copy. An int64 counts as a `Fixed`.
  std::vector<double> values(const ExecSpace& space) const;
  /// Of one of those values in the argument, in words.
  std::string place_of(Index number) const;
};

/// Of each result, and of each argument that the twin gets in part. They are as dense as a few tens
/// of megabytes allow.
std::vector<Sample> samples_of(const Trial& trial);

}  // namespace lockstep::self_test
