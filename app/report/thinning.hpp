#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

namespace lockstep {

/// The rows of `values` to draw, in order: the first, the last, and the lowest and highest of each
/// of at most `stretches` stretches, so that spikes survive. Values that are not finite are left
/// out.
inline std::vector<std::size_t> thinned_rows(std::span<const double> values,
                                             std::size_t stretches) {
  std::vector<std::size_t> rows;
  for (std::size_t row = 0; row < values.size(); ++row) {
    if (std::isfinite(values[row])) rows.push_back(row);
  }
  if (rows.size() <= 2 * stretches) return rows;
  // With a power of two, equal runs of similar lengths keep the same steps.
  const std::size_t width = std::bit_ceil((rows.size() + stretches - 1) / stretches);
  std::vector<std::size_t> kept{rows.front()};
  for (std::size_t at = 0; at < rows.size(); at += width) {
    const auto stretch = std::span(rows).subspan(at, std::min(width, rows.size() - at));
    const auto [low, high] =
        std::ranges::minmax(stretch, {}, [&](std::size_t row) { return values[row]; });
    kept.insert(kept.end(), {std::min(low, high), std::max(low, high)});
  }
  kept.push_back(rows.back());
  kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
  return kept;
}

}  // namespace lockstep
