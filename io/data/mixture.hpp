#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// The order in which sources take turns to give a row. After any number of draws, each source has
/// given its share of them to within less than one row.
class Mixture {
 public:
  /// The turns repeat after at most so many draws, so no share is smaller than one in so many.
  static constexpr Index longest_period = 1'000'000;

  /// The smallest whole numbers in the ratio of `weights`, which are rounded to millionths of their
  /// sum if it takes that. Refuses weights that are all 0, and a share under a millionth.
  static std::vector<Index> whole_weights(std::span<const double> weights);

  /// Two or more of the `whole_weights`, and none that is 0.
  explicit Mixture(std::span<const Index> weights);

  Index sources() const { return std::ssize(turns_); }
  double share(Index source) const {
    return static_cast<double>(turns_[source].size()) / static_cast<double>(period());
  }
  /// Draws count from 0.
  Index source_of(Index draw) const { return sources_[draw % period()]; }
  Index turns_before(Index draw, Index source) const;
  Index bytes() const { return 2 * period() * Index{sizeof(std::int32_t)}; }

 private:
  Index period() const { return std::ssize(sources_); }

  std::vector<std::int32_t> sources_;             ///< By draw.
  std::vector<std::vector<std::int32_t>> turns_;  ///< By source, its draws.
};

}  // namespace lockstep
