#pragma once

#include "model/core/device_link.hpp"
#include "parallel/comm/collectives.hpp"

namespace lockstep {

/// MPI through a buffer in host memory, for ranks that NCCL cannot connect.
class StagedCollectives : public Collectives {
 public:
  static constexpr Index default_buffer_bytes = Index{16} << 20;

  explicit StagedCollectives(const Topology& topology, Index buffer_bytes = default_buffer_bytes);

  void gather_shards(std::span<std::byte> group, Among among) override;
  void sum_into_shard(std::span<Fixed> group, Among among) override;
  void sum_replicas(std::span<Fixed> shard) override;
  void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                Between between) override;

 private:
  /// Cuts equal parts of `device` into pieces, and calls `exchange` with a piece of each part.
  template <class T, class Exchange>
  void in_pieces(std::span<T> device, int parts, const Exchange& exchange) const;
  /// Sends to one rank while it receives from another.
  void pass_on(const Communicator& ranks, Parcel sent, Parcel received) const;

  const Topology& topology_;
  Index buffer_bytes_;
  Buffer buffer_;
  DeviceLink link_;
};

}  // namespace lockstep
