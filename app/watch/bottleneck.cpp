#include "app/watch/bottleneck.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace lockstep {
namespace {

using Remedies = std::vector<std::string>;

Index row_groups(const JobTimes& times) {
  return std::ssize(times.ranks) / times.placement.row_ranks;
}

Remedies longer_wave(const JobTimes& times) {
  const Index most = ceil_div(times.micro_batches, row_groups(times));
  if (times.placement.wave >= most) return {};
  return {fmt::format("--wave {}, which moves the state less often", most)};
}

Remedies nearer_homes(const JobTimes& times, Tier from, const char* to) {
  Remedies all = longer_wave(times);
  const Homes& homes = times.placement.homes;
  for (const auto& [name, home] : {std::pair{"optimizer", homes.optimizer},
                                   {"params", homes.weights},
                                   {"activations", homes.activations}}) {
    if (home == from) all.push_back(fmt::format("--offload-{} {} if it fits", name, to));
  }
  if (homes.activations == from && times.placement.recompute != Recompute::full)
    all.emplace_back("--recompute full");
  return all;
}

Remedies less_traffic(const JobTimes& times) {
  const Placement& placement = times.placement;
  Remedies all;
  if (placement.row_ranks > 1)
    all.emplace_back(
        "a smaller --row-ranks, since the rank with the most heads or chunks holds up the others");
  if (placement.shards_gradients()) {
    std::ranges::copy(longer_wave(times), std::back_inserter(all));
    all.push_back(fmt::format("--zero {} if it fits", placement.zero - 1));
    if (placement.shard_size > 2) all.emplace_back("a --shard-size that stays inside a node");
  } else if (placement.shard_size == 1) {
    all.emplace_back("--zero 1, which sends fewer bytes");
  }
  all.emplace_back("fewer ranks, each with more to compute");
  return all;
}

std::string blame_slowest(const JobTimes& times) {
  const auto pace_of = [](const RankEffort& rank) {
    return rank.seconds / static_cast<double>(std::max<Index>(rank.tokens, 1));
  };
  const RankEffort& slowest = *std::ranges::max_element(times.ranks, {}, &RankEffort::seconds);
  std::vector<double> paces;
  for (const RankEffort& rank : times.ranks) {
    if (&rank != &slowest && rank.tokens > 0) paces.push_back(pace_of(rank));
  }
  std::ranges::sort(paces);
  if (const double ratio = paces.empty() ? 0 : pace_of(slowest) / paces[paces.size() / 2];
      ratio > 1.2) {
    return fmt::format(
        "{}, which takes {:.1f} times as long for a token as the others; look for another process "
        "or a hot device there, or leave the host out, as with sbatch --exclude",
        slowest.name, ratio);
  }
  if (times.placement.row_ranks > 1) {
    return fmt::format(
        "{}, since micro-batches, chunks or heads do not divide evenly; {} groups of {} ranks "
        "share "
        "up to {} micro-batches, so try another --row-ranks",
        slowest.name, row_groups(times), times.placement.row_ranks, times.micro_batches);
  }
  if (times.micro_batches < std::ssize(times.ranks)) {
    return fmt::format(
        "{}, since a step has micro-batches for only {} of the {} ranks; share them with "
        "--chunk-tokens and --row-ranks, or use fewer ranks",
        slowest.name, times.micro_batches, times.ranks.size());
  }
  if (times.is_cut_by_tokens) {
    return fmt::format(
        "{}, since steps of up to {} micro-batches do not always divide among {} ranks; use fewer "
        "ranks, or a smaller --micro-batch-tokens or a larger --global-batch in a new recipe",
        slowest.name, times.micro_batches, times.ranks.size());
  }
  if (times.micro_batches % std::ssize(times.ranks) != 0) {
    return fmt::format(
        "{}, since {} micro-batches do not divide among {} ranks; use a number of "
        "ranks that divides them",
        slowest.name, times.micro_batches, times.ranks.size());
  }
  return slowest.name +
         " most often, as micro-batches differ in length; use fewer ranks, each with more of "
         "them, or --pack true in a new recipe";
}

std::string explain_bottleneck(Spent kind, const JobTimes& times) {
  const auto with = [](const char* what, Remedies remedies) {
    if (remedies.empty()) remedies.emplace_back("a lower --zero if it fits");
    return fmt::format("{}; try {}", what, fmt::join(remedies, ", or "));
  };
  switch (kind) {
    case Spent::compute:
      return with("computing",
                  {times.placement.recompute != Recompute::none ? "--recompute none if it fits"
                                                                : "more ranks or --threads"});
    case Spent::collectives: return with("waiting for collectives", less_traffic(times));
    case Spent::copies: return with("waiting for copies", nearer_homes(times, Tier::host, "none"));
    case Spent::disk: return with("waiting for the disk", nearer_homes(times, Tier::disk, "host"));
    case Spent::update:
      return with("waiting for the update on the host",
                  {"more --threads", "--offload-optimizer none if it fits"});
    case Spent::data: return with("reading data", {"a copy of the data on the node's own disk"});
    case Spent::slowest_rank: return "waiting for " + blame_slowest(times);
    case Spent::checkpoint:
      return with("waiting for checkpoints", {"a larger --save-every or --save-buffer"});
    case Spent::evaluation:
      return with("evaluation", {"a larger --eval-every", "less data to evaluate"});
    case Spent::checks: break;
  }
  return with("checking the hardware", {"a larger --check-every or --spot-check-every"});
}

}  // namespace

std::string describe_shares(const Seconds& spent) {
  std::vector<std::string> shares;
  for (std::size_t i = 0; i < spent_names.size(); ++i) {
    const double percent = 100 * spent.values[i] / spent.total();
    std::string name = spent_names[i];
    std::ranges::replace(name, '_', ' ');
    if (percent >= 0.5) shares.push_back(fmt::format("{} {:.0f}%", name, percent));
  }
  return fmt::to_string(fmt::join(shares, ", "));
}

std::string describe_bottleneck(const JobTimes& times) {
  const auto& values = times.spent.values;
  const auto* longest = std::max_element(values.begin() + 1, values.end());
  const bool matters = *longest >= 0.1 * times.spent.total();
  return "the bottleneck is " +
         explain_bottleneck(matters ? static_cast<Spent>(longest - values.begin()) : Spent::compute,
                            times);
}

}  // namespace lockstep
