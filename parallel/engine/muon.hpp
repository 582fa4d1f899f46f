#pragma once

#include "parallel/engine/device_digest.hpp"
#include "parallel/engine/update_operands.hpp"

namespace lockstep {

/// Updates the groups of matrices that Muon trains. Momentum and masters stay sharded. Each
/// matrix's direction is gathered and made orthogonal by one rank, and any rank gives the same
/// bits. All of it runs on the device, since a host's products would round otherwise.
class Muon {
 public:
  /// What an update is for one tensor.
  using StepOf = std::function<UpdateStep(TensorId)>;

  Muon(RankContext& rank, WeightStore& weights, const UpdateOperands& operands,
       const std::vector<GroupId>& groups);

  /// Collective. Publishes each group, and returns their part of the digest.
  std::uint64_t update(const StepOf& step_of);
  const Event& end() const { return stream_.end(); }

 private:
  /// A matrix that this rank makes orthogonal.
  struct Share {
    GroupId group;
    ShardMap::Entry entry;
    Index place;  ///< In `shares_`, in bytes.
  };
  /// Groups whose matrices are worked on at once, so that all ranks have one.
  struct Round {
    std::vector<GroupId> groups;
    std::vector<Share> shares = {};
  };

  /// The ranks that can reach a group's matrices, and this one's number among them.
  Index seats(GroupId group) const;
  Index own_seat(GroupId group) const;
  /// Those that the first of these ranks holds, which are the most.
  std::span<const ShardMap::Entry> most_entries(GroupId group) const;
  /// Returns the most bytes that any rank needs for its shares.
  Index deal_out(Round& round) const;

  Extent whole(GroupId group) const;
  Matrix in_whole(const Share& share) const;
  Matrix in_shares(const Share& share) const;
  void gather_direction(GroupId group, const StepOf& step_of);
  void scatter_results(GroupId group, const Round& round);
  std::uint64_t apply(GroupId group, const StepOf& step_of);

  RankContext& rank_;
  WeightStore& weights_;
  const UpdateOperands& operands_;
  const MuonSettings& settings_;
  OperandStream stream_;
  DeviceDigest digest_;
  std::vector<Round> rounds_;
  Extent directions_;
  Extent shares_;  ///< Empty on a single rank, which works in place.
  Extent scratch_;
};

}  // namespace lockstep
