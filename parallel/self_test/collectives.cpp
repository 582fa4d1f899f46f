// Sums and gathers through a job's own collectives, with results that each rank knows in advance.
#include <fmt/core.h>

#include <algorithm>

#include "model/core/random.hpp"
#include "parallel/comm/watchdog.hpp"
#include "parallel/self_test/self_test.hpp"

namespace lockstep::self_test {
namespace {

/// The sum of element `i` over the ranks from `first` to `end`. Over all of them it has about 61
/// random bits: too many for a floating-point type, and too few to overflow.
Fixed sum_over_ranks(Index i, Index first, Index end, Index ranks) {
  const std::uint64_t bits = RandomStream(0).bits(i);
  const Fixed own = static_cast<Fixed>(bits) / (2 * ranks);
  const Fixed step = static_cast<Fixed>(bits << 32 | bits >> 32) / (2 * ranks * ranks);
  return (end - first) * own + (first + end - 1) * (end - first) / 2 * step;
}

class Exchanges {
 public:
  Exchanges(const ExecSpace& space, Index most_elements)
      : space_(space),
        buffer_(Buffer::on_device("self-test", most_elements * Index{sizeof(Fixed)})),
        words_(most_elements) {}

  /// Each rank sends its own values. Afterwards the elements from `first` to `end` must be
  /// `wanted`. It goes on after a wrong one, since the other ranks do.
  template <class Exchange, class Wanted>
  void run(const char* name, const Communicator& ranks, Index count, const Exchange& exchange,
           Index first, Index end, const Wanted& wanted) {
    if (ranks.size() == 1) return;
    const std::span words = std::span(words_).first(count);
    for (Index i = 0; i < count; ++i) {
      words[i] = sum_over_ranks(i, ranks.rank(), ranks.rank() + 1, ranks.size());
    }
    const std::span on_device(reinterpret_cast<Fixed*>(buffer_.data()), count);
    upload(space_, words, on_device.data());
    {
      const InCollective watch("the self-test");
      exchange(on_device);
    }
    download(space_, on_device.data(), words);
    for (Index i = first; i < end && !fault; ++i) {
      if (words[i] == wanted(i)) continue;
      fault = fmt::format("the {} ({} int64 over {} ranks): element {} is {:#x}, but must be {:#x}",
                          name, count, ranks.size(), i, words[i], wanted(i));
    }
  }

  /// Each rank sends the first half of its elements to the next, for the second half there.
  void pass_on(const Topology& topology, Collectives& collectives, Between between, Index count) {
    const Communicator& ranks = topology.of(between);
    const Index half = count / 2;
    const int sender = ranks.rank_after(-1);
    const auto exchange = [&](std::span<Fixed> both) {
      const Parcel sent{ranks.rank_after(1), std::as_writable_bytes(both.first(half))};
      const Parcel received{sender, std::as_writable_bytes(both.last(half))};
      collectives.exchange({&sent, 1}, {&received, 1}, between);
    };
    run("exchange of rows", ranks, 2 * half, exchange, half, 2 * half,
        [&](Index i) { return sum_over_ranks(i - half, sender, sender + 1, ranks.size()); });
  }

  std::optional<std::string> fault;

 private:
  const ExecSpace& space_;
  Buffer buffer_;
  std::vector<Fixed> words_;
};

Index largest_group(const Model& model) {
  Index largest = 0;
  for (const std::vector<TensorId>& group : model.groups) {
    largest = std::max(largest, ShardMap(model.tensors, group, 1).elements());
  }
  return largest;
}

}  // namespace

std::optional<std::string> test_collectives(const ExecSpace& space, const Topology& topology,
                                            Collectives& collectives, const Model& model) {
  if (topology.world.size() == 1) return std::nullopt;
  const Communicator& shards = topology.shard;
  const Communicator& replicas = topology.data;
  const Index longest = ceil_div(std::min(largest_group(model), Index{1} << 21), shards.size());
  Exchanges exchanges =
      topology.world.make_together([&] { return Exchanges(space, longest * shards.size()); });

  // NCCL and MPI choose their algorithms by the size of a message.
  for (Index part = longest; part * 32 >= block_size || part == longest; part /= 32) {
    const Index count = part * shards.size();
    exchanges.run(
        "gather of weights", shards, count,
        [&](std::span<Fixed> all) {
          collectives.gather_shards(std::as_writable_bytes(all), Among::shards);
        },
        0, count,
        [&](Index i) { return sum_over_ranks(i, i / part, i / part + 1, shards.size()); });
    exchanges.run(
        "reduce-scatter of gradients", shards, count,
        [&](std::span<Fixed> all) { collectives.sum_into_shard(all, Among::shards); },
        shards.rank() * part, (shards.rank() + 1) * part,
        [&](Index i) { return sum_over_ranks(i, 0, shards.size(), shards.size()); });
    exchanges.run(
        "all-reduce of gradients", replicas, part,
        [&](std::span<Fixed> own) { collectives.sum_replicas(own); }, 0, part,
        [&](Index i) { return sum_over_ranks(i, 0, replicas.size(), replicas.size()); });
    if (topology.experts) exchanges.pass_on(topology, collectives, Between::expert_ranks, part);
    if (topology.row) exchanges.pass_on(topology, collectives, Between::row_ranks, part);
  }
  return exchanges.fault;
}

}  // namespace lockstep::self_test
