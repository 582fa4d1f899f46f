#pragma once

#include <functional>
#include <vector>

#include "offload/channel.hpp"
#include "parallel/comm/collectives.hpp"
#include "parallel/engine/placement.hpp"
#include "parallel/engine/shard_map.hpp"
#include "parallel/engine/waits.hpp"
#include "parallel/engine/weight_storage.hpp"

namespace lockstep {

/// What one rank's engine runs on.
struct Machine {
  const ExecSpace& space;
  const Kernels& kernels;
  const Topology& topology;
  Collectives& collectives;
  Waits& waits;
  int host_threads = 1;
  std::string offload_folder = {};
  Budgets budgets = {};
};

/// A stretch of whole blocks of this rank's shard of a group.
struct Chunk {
  GroupId group = 0;
  Index first = 0;
  Index count = 0;
};

/// Which of a model's groups are meant.
enum class Groups { all, trained, frozen };

/// What the parts of one rank's engine share. With no machine it is a dry run of rank 0, in which
/// memory and transfers are counted and nothing else happens.
class RankContext {
  /// What all models of an engine share. Tasks on the stream use nothing else of a context.
  struct Means {
    Means(const Placement& placement, const Machine* given);

    std::optional<Machine> machine;
    Arena arena;
    CopyEngine copies;
    Stream collectives;
    int row_shift = 0;
  };
  std::shared_ptr<Means> means_;

 public:
  RankContext(Workload given_work, const Placement& given_placement, int given_ranks,
              const Machine* machine);
  /// For a further model in the engine of `host`.
  RankContext(Workload given_work, const Placement& given_placement, const RankContext& host);
  RankContext(const RankContext&) = delete;
  RankContext& operator=(const RankContext&) = delete;

  const Workload work;
  const Model& model;
  const Placement placement;
  const int ranks;
  std::vector<GroupStorage> storage;  ///< By GroupId.
  std::vector<States> states;         ///< By GroupId; none for a group that is not trained.
  std::vector<ShardMap> maps;         ///< By GroupId.
  Arena& arena;
  CopyEngine& copies;

  const Machine& machine() const { return means_->machine.value(); }
  Compute compute() const { return {work.arithmetic(), machine().space, machine().kernels}; }
  /// False in a dry run, and after a fault, when the rank only keeps up with the collectives.
  bool computes() const { return means_->machine && !copies.fault(); }

  /// Empty in a dry run.
  std::optional<Region> region(const char* name, int number = -1) const {
    if (!means_->machine) return std::nullopt;
    return std::optional<Region>(std::in_place, name, number);
  }

  int group_count() const { return static_cast<int>(maps.size()); }
  int shard() const { return means_->machine ? machine().topology.shard.rank() : 0; }
  /// Its place among the row ranks, which decides its chunks and its heads.
  int row_rank() const {
    if (!means_->machine || placement.row_ranks == 1) return 0;
    return machine().topology.row.value().rank_after(means_->row_shift);
  }
  /// From now on each row rank has the place of the one so much later.
  void shift_row_ranks(int shift) { means_->row_shift = shift % placement.row_ranks; }
  /// Each computes micro-batches of its own.
  int row_groups() const { return ranks / placement.row_ranks; }
  /// The shards that a rank needs at once to compute with a group. They are all, unless it is a
  /// group of experts that stay put. Its stores call these the whole.
  Among among(GroupId group) const { return among_[group]; }
  int held_shards(GroupId group) const {
    return placement.shard_size / (among(group) == Among::shards ? 1 : placement.expert_ranks);
  }
  int first_held_shard(GroupId group) const { return shard() - shard() % held_shards(group); }
  Index held_elements(GroupId group) const {
    return held_shards(group) * maps[group].shard_elements();
  }
  /// With offsets from the first held shard.
  std::vector<ShardMap::Entry> held_entries(GroupId group) const;
  Extent own_shard(GroupId group, const Extent& whole) const {
    return whole.part(shard() % held_shards(group), held_shards(group));
  }
  /// The units that use it. Tied weights have two.
  int users(GroupId group) const { return users_[group]; }
  /// Whether its whole weights and integer sums stay on the device in every layout. A window would
  /// need room for them anyway, so a tied table that dwarfs the blocks is spared its round trips.
  bool stays_on_device(GroupId group) const { return stays_[group]; }
  const TensorSpec& first_tensor(GroupId group) const {
    return model.tensors[model.groups[group].front()];
  }
  bool is_among(GroupId group, Groups which) const;
  /// In order: those of the model, and those of one unit.
  std::vector<GroupId> groups(Groups which) const;
  std::vector<GroupId> groups_of(int unit, Groups which) const;
  Index largest_shard(Groups which) const;
  /// Cuts their shards, in order.
  std::vector<Chunk> chunks(Groups which, Index most_elements) const;
  std::vector<Piece> pieces(const Chunk& chunk) const {
    return maps[chunk.group].pieces(shard(), chunk.first, chunk.count);
  }
  /// The chunk's part of an array that spans its shard, and has equal bytes for every block.
  Extent part_of(const Extent& shard, const Chunk& chunk) const;

  /// The bytes of such groups of each unit, and where a group lies among those of its unit.
  using GroupBytes = std::function<Index(GroupId)>;
  std::vector<Index> unit_bytes(Groups which, const GroupBytes& bytes_of) const;
  Extent group_in(const Extent& place, int unit, Groups which, GroupId group,
                  const GroupBytes& bytes_of) const;

  /// Collectives on device memory. They run in one order on one stream, each after its event and
  /// after the kernels launched before it.
  Event gather_shards(GroupId group, const Extent& whole, const Event& after);
  Event sum_into_shard(GroupId group, const Extent& whole, const Event& after);
  Event sum_replicas(const Extent& shard, const Event& after);
  /// The peers are places among the row ranks.
  Event exchange_in_row(std::vector<Parcel> sent, std::vector<Parcel> received);

  /// Any other communication, in the same order. It returns when that has ended.
  void exchange(const char* name, std::function<void()> collective, const Traffic& moved);
  /// Likewise, over the row ranks and in host memory.
  void sum_in_row(std::span<std::int64_t> values);

  /// What the transfers that `action` starts will move.
  Traffic traffic_of(const std::function<void()>& action) const;

  void wait(const Event& event, Awaited what) const;
  /// Collective, and needed before the computing thread uses a communicator itself. Waits for the
  /// stream of collectives, and throws on all ranks if any has had a fault.
  void meet();

 private:
  void lay_out_groups();
  void find_users();
  Index blocks_in_whole_pages(GroupId group) const;
  Event start(const char* name, std::function<void()> collective, Traffic moved,
              const Event& after);
  /// Of a gather or a reduce-scatter.
  Traffic exchange_of(GroupId group, const Extent& whole) const;
  Event submit(const char* name, std::function<void()> collective, const Event& after);

  std::vector<Among> among_;
  std::vector<int> users_;
  std::vector<bool> stays_;
};

}  // namespace lockstep
