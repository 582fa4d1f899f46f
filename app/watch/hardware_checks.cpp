#include "app/watch/hardware_checks.hpp"

#include <fmt/core.h>

#include <map>
#include <numeric>

namespace lockstep {
namespace {

using Hashes = std::vector<std::uint64_t>;
using NameOf = std::function<std::string(std::size_t item)>;

[[noreturn]] void report_fault(const Job& job, const std::string& leaders_finding) {
  throw HardwareFault(job.world().broadcast(leaders_finding, 0) +
                      ". That points to faulty memory or a faulty processor. Nothing is saved from "
                      "here; resume on other hosts");
}

/// Who disagrees about one item, if any of `ranks` do. A majority is taken to be right.
std::optional<std::string> name_dissenters(const Hosts& hosts, const std::vector<int>& ranks,
                                           const std::function<std::uint64_t(int)>& hash_of) {
  std::map<std::uint64_t, std::vector<int>> parties;
  for (const int rank : ranks) parties[hash_of(rank)].push_back(rank);
  if (parties.size() == 1) return std::nullopt;
  std::vector<int> largest;
  for (const auto& [hash, party] : parties) {
    if (party.size() > largest.size()) largest = party;
  }
  if (2 * largest.size() <= ranks.size()) {
    return fmt::format("between {}, with no majority", hosts.describe(ranks));
  }
  std::vector<int> others;
  std::ranges::set_difference(ranks, largest, std::back_inserter(others));
  return fmt::format("on {} from the {} ranks that agree", hosts.describe(others), largest.size());
}

/// For rank 0. Each rank's record holds its hashes, and last the number of its set.
std::string first_dissent(const Hosts& hosts, const std::vector<std::string>& records,
                          const NameOf& name_of_item) {
  const auto word = [&](int rank, std::size_t at) {
    std::uint64_t value = 0;
    memcpy(&value, &records[rank].at(at * sizeof value), sizeof value);
    return value;
  };
  const auto items_of = [&](int rank) { return records[rank].size() / sizeof(std::uint64_t) - 1; };
  std::map<std::uint64_t, std::vector<int>> sets;
  std::size_t items = items_of(0);
  for (int rank = 0; rank < std::ssize(records); ++rank) {
    sets[word(rank, items_of(rank))].push_back(rank);
    items = std::min(items, items_of(rank));
  }
  for (std::size_t item = 0; item < items; ++item) {
    for (const auto& [set, ranks] : sets) {
      const auto who = name_dissenters(hosts, ranks, [&](int rank) { return word(rank, item); });
      if (who) return fmt::format("{} differs {}", name_of_item(item), *who);
    }
  }
  return "";
}

/// Whether ranks with the same `set`, which is one of so many equal `sets`, have the same hash.
bool are_agreed(const Communicator& world, int set, int sets, std::uint64_t hash) {
  if (sets == world.size()) return true;
  std::vector<std::int64_t> sums(sets);
  sums[set] = static_cast<std::int64_t>(hash);
  world.sum(sums);
  return !world.any(static_cast<std::uint64_t>(sums[set]) != hash * (world.size() / sets));
}

void require_agreement(const Job& job, int set, int sets, Hashes hashes,
                       const NameOf& name_of_item) {
  if (are_agreed(job.world(), set, sets, std::reduce(hashes.begin(), hashes.end()))) return;
  hashes.push_back(set);
  const std::vector<std::string> records = job.world().gather(
      {reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(std::uint64_t)});
  report_fault(job, job.leads() ? first_dissent(job.hosts(), records, name_of_item) : "");
}

NameOf weight_names(const Job& job) {
  return [&job](std::size_t tensor) {
    return "the weight " + job.inputs().model.tensors[tensor].name;
  };
}

Hashes checksums_of(const std::vector<Reading>& readings) {
  Hashes all(readings.size());
  std::ranges::transform(readings, all.begin(), &Reading::checksum);
  return all;
}

}  // namespace

void compare_digests(Job& job, std::uint64_t digest) {
  Engine& engine = job.engine();
  const Communicator& shards = engine.shard_group();
  if (shards.size() == job.world().size() || are_agreed(job.world(), 0, 1, digest)) return;
  require_agreement(job, shards.rank(), shards.size(),
                    job.world().make_together([&] { return engine.master_hashes(); }),
                    weight_names(job));
  // The weights agree after all, so it is a digest that was miscalculated.
  require_agreement(job, 0, 1, {digest}, [](std::size_t /*item*/) { return "the digest"; });
}

void compare_weights(Job& job) {
  const Region region("reading all weights");
  const Communicator& world = job.world();
  Engine& engine = job.engine();
  const bool is_sharded = engine.placement().shards_weights() || engine.placement().parts_experts();
  const int sets = is_sharded ? engine.shard_group().size() : 1;
  if (sets < world.size()) {
    require_agreement(job, is_sharded ? engine.shard_group().rank() : 0, sets,
                      world.make_together([&] { return engine.weight_hashes(); }),
                      weight_names(job));
  }
  const std::string change = world.make_together([&]() -> std::string {
    if (const std::optional<std::string> frozen = engine.changed_frozen_tensor()) {
      return "the weight " + *frozen + " has changed since it was loaded";
    }
    return engine.masters_are_intact() ? "" : "master weights have changed since the last update";
  });
  const auto first = static_cast<int>(world.lowest(change.empty() ? world.size() : world.rank()));
  if (first == world.size()) return;
  const std::string what = world.broadcast(change, first);
  report_fault(job, job.leads() ? what + ", on " + job.hosts().describe({first}) : "");
}

void spot_check(Job& job, Stepper& stepper) {
  const std::span<const MicroBatch> step = stepper.next_batches();
  if (step.empty()) return;
  const auto compute = [&](int row_shift) {
    return job.engine().probe(step, &step.front(), stepper.loss_scale(), true, row_shift);
  };
  const std::vector<Reading> readings = compute(0);
  const auto name_of_item = [&](std::size_t item) {
    return "in a spot check, " + readings[item].what;
  };
  const Hashes own = checksums_of(readings);
  if (job.world().size() > job.engine().placement().row_ranks)
    return require_agreement(job, 0, 1, own, name_of_item);

  // Row ranks swap their work, so a processor that is always wrong shows too.
  const auto differs = std::ranges::mismatch(own, checksums_of(compute(1))).in1;
  if (differs == own.end()) return;
  std::vector<int> ranks(job.world().size());
  std::iota(ranks.begin(), ranks.end(), 0);
  report_fault(job, !job.leads() ? ""
                                 : fmt::format("{} differs between two tries on {}",
                                               name_of_item(differs - own.begin()),
                                               job.hosts().describe(ranks)));
}

}  // namespace lockstep
