#pragma once

#include <functional>
#include <span>

#include "offload/window.hpp"
#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// Gives or takes the elements of a tensor from `first` on, in host memory.
using TensorSource = std::function<void(const TensorSpec&, Index first, std::span<float> values)>;
using TensorSink =
    std::function<void(const TensorSpec&, Index first, std::span<const float> values)>;
/// Likewise for a tensor that is stored as NF4.
using Nf4Source = std::function<void(const TensorSpec&, Index first, std::span<Nf4Block> blocks)>;

/// A rank's weights, as each group's `GroupStorage` says: its shard of any fp32 masters, and the
/// weights that units compute with. Unless these are whole and on the device, they pass through a
/// window. Those that are stored in another type than that of the passes are converted for each
/// use.
class WeightStore {
 public:
  /// The units of a model that borrows also get the weights that the `lender` keeps frozen.
  explicit WeightStore(RankContext& rank, WeightStore* lender = nullptr);

  /// Reads this rank's shard and nothing else; `publish` must follow. Returns its part of the
  /// digest.
  std::uint64_t load(const TensorSource& source, const Nf4Source& quantised = {},
                     Groups which = Groups::all);
  /// Takes a chunk's master weights from the start of a buffer on the host, which it overwrites.
  void load_chunk(const Chunk& chunk, const Extent& buffer);
  /// Collective. Gives rank 0's sink every master weight, in the order of the model's tensors. All
  /// ranks call `between_groups`, and may communicate in it.
  void save(
      const TensorSink& sink, const std::function<void()>& between_groups = [] {});

  /// By TensorId, from what memory holds now. Those of the masters add up to this rank's part of
  /// the digest. The others leave out a group that still awaits its gather.
  std::vector<std::uint64_t> master_hashes();
  std::vector<std::uint64_t> weight_hashes();
  /// One whose part in this rank's shard is no longer what was loaded.
  std::optional<TensorId> changed_frozen_tensor();

  /// Collective. Starts moving a unit's weights here, over those of any but its neighbours.
  void prefetch(int unit);
  /// Collective. Waits for a unit's weights, and returns a table by TensorId that holds them.
  const std::vector<Matrix>& acquire(int unit);
  /// What a forward pass does, for a dry run to count.
  void acquire_each() {
    for (int unit = 0; unit < rank_.model.unit_count(); ++unit) acquire(unit);
  }
  /// Collective. Brings all weights to the device until `let_go`, if there is room for them.
  /// Returns whether `acquire` then needs no other rank.
  bool hold();
  void let_go() { is_holding_ = false; }
  /// The end of all transfers that were started.
  Event end() const { return window_ ? window_->end() : Event(); }

  const Extent& master(GroupId group) const { return groups_[group].master; }
  /// This rank's shard of the compute weights, which may be the master itself.
  const Extent& compute_shard(GroupId group) const { return groups_[group].shard; }
  /// Collective. Says that both hold new values from `changed` on.
  void publish(GroupId id, const Event& changed);

  /// Takes a chunk's new compute weights from the host's memory, and returns when it has them.
  using Delivery = std::function<Event(const Chunk&, const Extent& values, const Event& updated)>;
  /// Starts an update, and returns its end. The delivery may be empty.
  using Update = std::function<Event(const Delivery&)>;
  /// For an update on the host. If the group's weights are on disk, it is put off until their next
  /// fetch, which then need not read them back.
  void publish(GroupId id, Update update);
  /// Starts those that were put off.
  void start_updates();

 private:
  struct Group {
    Extent home;  ///< The shard alone if weights are sharded, else the whole.
    Extent shard;
    Extent master;
    Extent held;  ///< For `hold`.
    Event ready;
    bool has_other_shards = false;
    bool is_windowed = false;
    Update pending_update;
  };

  StorageType type_of(GroupId group) const { return rank_.storage[group].type; }
  /// A master that has no copy is rounded on its way into the window.
  bool is_rounded_on_arrival(GroupId group) const;
  /// As a unit finds it, at home or in the window.
  StorageType type_on_device(GroupId group) const;
  Index bytes_in_window(GroupId group) const;
  Index converted_bytes(GroupId group) const;
  void allocate(GroupId id);
  void borrow(int unit);
  void load_quantised(const Chunk& chunk, const Nf4Source& source);
  void fetch(int unit, GroupId id);
  void fetch_own_shard(int unit, GroupId id, const Extent& place);
  void convert(const TensorSpec& tensor, const Extent& stored, const Matrix& out) const;
  void hash_buffer(const Chunk& chunk, int shard, StorageType type,
                   std::span<std::uint64_t> hashes);
  void hash_shard(GroupId id, int shard, const Extent& memory, StorageType type,
                  std::span<std::uint64_t> hashes);
  Extent place_of(int unit, GroupId group) const;
  void copy_now(const Extent& from, const Extent& to);

  RankContext& rank_;
  WeightStore* lender_;
  std::vector<Group> groups_;
  std::vector<Event> arrivals_;  ///< By unit.
  std::vector<Matrix> table_;
  std::vector<std::uint64_t> frozen_hashes_;  ///< By TensorId, as they were loaded.
  /// For loading, saving and hashing.
  Extent buffer_;
  Mover mover_;
  Extent arriving_masters_;
  Extent converted_;
  std::optional<int> converted_unit_;
  std::optional<Window> window_;
  bool has_room_to_hold_ = false;
  bool is_holding_ = false;
};

/// The seed of the hash of a piece's first block.
inline std::uint64_t digest_seed(const Model& model, const Piece& piece) {
  return model.tensors[piece.tensor].key() + piece.first / block_size;
}

}  // namespace lockstep
