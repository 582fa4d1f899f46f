#include "io/data/mixture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// More than the rounding errors of a share times a period, and less than one over a period.
constexpr double share_tolerance = 1e-9;

Index period_of_shares(const std::vector<double>& shares) {
  for (Index period = 1; period < Mixture::longest_period; ++period) {
    const auto is_whole = [&](double share) {
      const double rows = share * static_cast<double>(period);
      return std::abs(rows - std::round(rows)) < share_tolerance;
    };
    if (std::ranges::all_of(shares, is_whole)) return period;
  }
  return Mixture::longest_period;
}

}  // namespace

std::vector<Index> Mixture::whole_weights(std::span<const double> weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (sum == 0) throw InputError("expected a weight above 0, found only zeros");
  std::vector<double> shares(weights.begin(), weights.end());
  for (double& share : shares) {
    const double weight = std::exchange(share, share / sum);
    if (weight == 0 || share * longest_period > 1 - share_tolerance) continue;
    throw InputError(fmt::format(
        "expected each weight to be 0 or at least a millionth of their sum, found {}", weight));
  }

  const Index period = period_of_shares(shares);
  std::vector<Index> whole(shares.size());
  std::vector<double> remainders(shares.size());
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const double rows = shares[i] * static_cast<double>(period);
    whole[i] = static_cast<Index>(rows + share_tolerance);
    remainders[i] = rows - static_cast<double>(whole[i]);
  }
  for (Index left = period - std::accumulate(whole.begin(), whole.end(), Index{0}); left > 0;
       --left) {
    const auto largest = std::ranges::max_element(remainders);
    ++whole[largest - remainders.begin()];
    *largest = -1;
  }
  Index divisor = 0;
  for (const Index weight : whole) divisor = std::gcd(divisor, weight);
  for (Index& weight : whole) weight /= std::max<Index>(divisor, 1);
  return whole;
}

// Tijdeman's solution of the chairman assignment problem. With n sources, none gets ahead of its
// share or behind it by more than 1 - 1 / (2n - 2) rows. That gives each turn an earliest and a
// latest draw, and of the turns that may be taken, the most urgent one is.
Mixture::Mixture(std::span<const Index> weights) : turns_(weights.size()) {
  const Index draws = std::accumulate(weights.begin(), weights.end(), Index{0});
  const Index scale = 2 * sources() - 2;
  const auto earliest = [&](Index source) {
    return ceil_div((scale * std::ssize(turns_[source]) + 1) * draws, scale * weights[source]) - 1;
  };
  const auto latest = [&](Index source) {
    return (scale * (std::ssize(turns_[source]) + 1) - 1) * draws / (scale * weights[source]);
  };
  using Turn = std::pair<Index, Index>;  // A draw and a source.
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> waiting;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready;
  for (Index source = 0; source < sources(); ++source) {
    turns_[source].reserve(weights[source]);
    waiting.emplace(earliest(source), source);
  }
  sources_.reserve(draws);
  for (std::int32_t draw = 0; draw < draws; ++draw) {
    for (; !waiting.empty() && waiting.top().first <= draw; waiting.pop()) {
      ready.emplace(latest(waiting.top().second), waiting.top().second);
    }
    const Index source = ready.top().second;
    ready.pop();
    sources_.push_back(static_cast<std::int32_t>(source));
    turns_[source].push_back(draw);
    waiting.emplace(earliest(source), source);
  }
}

Index Mixture::turns_before(Index draw, Index source) const {
  const std::vector<std::int32_t>& own = turns_[source];
  return draw / period() * std::ssize(own) +
         (std::ranges::lower_bound(own, draw % period()) - own.begin());
}

}  // namespace lockstep
