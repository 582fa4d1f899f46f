#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "model/core/fixed_point.hpp"
#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// The ranks whose shards make up a group that is gathered or summed.
enum class Among {
  shards,    ///< The shard group.
  co_owners  ///< The part of it that holds the same experts.
};

/// The ranks that send each other activations.
enum class Between { expert_ranks, row_ranks };

/// Ranks as a grid. A shard group holds one copy of the training state between its ranks; a data
/// group joins the ranks that hold the same shard.
struct Topology {
  Communicator world;
  Communicator shard;
  Communicator data;
  /// With expert ranks: those that send each other rows, and the `co_owners`.
  std::optional<Communicator> experts = {}, co_owners = {};
  /// With row ranks: those that share this one's micro-batches.
  std::optional<Communicator> row = {};
  int row_group = world.rank();  ///< The number of those among all such groups.

  const Communicator& of(Between between) const {
    return (between == Between::row_ranks ? row : experts).value();
  }
  const Communicator& of(Among among) const {
    return among == Among::shards ? shard : co_owners.value();
  }

  /// All sizes must divide the number of ranks. Shard groups and row ranks stay inside nodes where
  /// they can, however the launcher numbered the ranks. World rank 0 is rank 0 of all its groups.
  static Topology create(const Communicator& world, int shard_size, int expert_ranks = 1,
                         int row_ranks = 1);
};

/// The collectives that move weights and gradients, in place in device memory.
class Collectives {
 public:
  Collectives() = default;
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  virtual void gather_shards(std::span<std::byte> group, Among among) = 0;
  /// Leaves the shard group's sum in this rank's shard, and the other shards undefined.
  virtual void sum_into_shard(std::span<Fixed> group, Among among) = 0;
  virtual void sum_replicas(std::span<Fixed> shard) = 0;
  /// As `Communicator::exchange`. No parcel is empty.
  virtual void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                        Between between) = 0;
};

/// Collective. CMake chooses the source that defines it: MPI on a CPU, and NCCL on GPUs, unless
/// the job `avoids_nccl`. An error may come on some ranks only, so it must end the job.
std::unique_ptr<Collectives> make_collectives(const Topology& topology, bool avoids_nccl);

/// For builds whose device memory is the host's.
class MpiCollectives : public Collectives {
 public:
  explicit MpiCollectives(const Topology& topology) : topology_(topology) {}

  void gather_shards(std::span<std::byte> group, Among among) override {
    topology_.of(among).gather_parts(group);
  }
  void sum_into_shard(std::span<Fixed> group, Among among) override {
    topology_.of(among).sum_own_part(group);
  }
  void sum_replicas(std::span<Fixed> shard) override { topology_.data.sum_by_parts(shard); }
  void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                Between between) override {
    topology_.of(between).exchange(sent, received);
  }

 private:
  const Topology& topology_;
};

}  // namespace lockstep
