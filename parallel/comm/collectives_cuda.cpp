// Collectives through NCCL. This has run between two ranks on one GPU, never between GPUs.
#include <fmt/core.h>
#include <nccl.h>

#include <chrono>
#include <thread>
#include <utility>

#include "model/core/cuda/stream.hpp"
#include "parallel/comm/staged_collectives.hpp"

namespace lockstep {
namespace {

void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  throw Error(fmt::format("NCCL cannot {}: {}; {} (NCCL_DEBUG=WARN says more)", action,
                          ncclGetErrorString(result), ncclGetLastError(nullptr)));
}

/// An NCCL communicator with the ranks of an MPI one, in the same order.
class Clique {
 public:
  /// Collective over `world`. The group's first rank makes an id, and MPI tells the others.
  Clique(const Communicator& world, const Communicator& group) {
    ncclUniqueId id{};
    world.together([&] {
      if (group.rank() == 0 && group.size() > 1) check(ncclGetUniqueId(&id), "make an id");
    });
    if (group.size() == 1) return;
    const std::string told = group.broadcast({id.internal, sizeof id.internal}, 0);
    told.copy(id.internal, sizeof id.internal);
    // Not `together`: if one rank fails here the others never return, so the job must be aborted.
    check(ncclCommInitRank(&handle_, group.size(), id, group.rank()), "connect the ranks");
  }
  Clique(const Clique&) = delete;
  Clique& operator=(const Clique&) = delete;

  // An orderly end waits for the other ranks, which after an error may never come.
  ~Clique() {
    if (std::uncaught_exceptions() > 0) abort();
    if (handle_ != nullptr) ncclCommDestroy(handle_);
  }

  ncclComm_t handle() const { return handle_; }

  /// Ends kernels that wait for a lost rank. They would block every later call that frees memory.
  void abort() {
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
  }

 private:
  ncclComm_t handle_ = nullptr;
};

/// All groups use one stream, in the one order that all ranks share, so they cannot deadlock.
/// Integer sums are exact, so NCCL may choose any algorithm. NVLink's multicast adds 64-bit
/// integers too. The symmetric-memory kernels do not, and need registered buffers, which these are
/// not.
class NcclCollectives : public Collectives {
 public:
  explicit NcclCollectives(const Topology& topology)
      : topology_(topology),
        shard_(topology.world, topology.shard),
        data_(topology.world, topology.data) {
    if (topology.row) row_.emplace(topology.world, topology.row.value());
    if (!topology.experts) return;
    experts_.emplace(topology.world, topology.experts.value());
    co_owners_.emplace(topology.world, topology.co_owners.value());
  }

  void gather_shards(std::span<std::byte> group, Among among) override {
    const Communicator& ranks = topology_.of(among);
    const std::size_t part = group.size() / ranks.size();
    run(clique_of(among), "gather weights", [&](ncclComm_t clique, cudaStream_t stream) {
      return ncclAllGather(group.data() + ranks.rank() * part, group.data(), part, ncclUint8,
                           clique, stream);
    });
  }

  void sum_into_shard(std::span<Fixed> group, Among among) override {
    const Communicator& ranks = topology_.of(among);
    const std::size_t part = group.size() / ranks.size();
    run(clique_of(among), "sum gradients", [&](ncclComm_t clique, cudaStream_t stream) {
      return ncclReduceScatter(group.data(), group.data() + ranks.rank() * part, part, ncclInt64,
                               ncclSum, clique, stream);
    });
  }

  void sum_replicas(std::span<Fixed> shard) override {
    run(data_, "sum gradients", [&](ncclComm_t clique, cudaStream_t stream) {
      return ncclAllReduce(shard.data(), shard.data(), shard.size(), ncclInt64, ncclSum, clique,
                           stream);
    });
  }

  void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                Between between) override {
    const char* action = "exchange rows";
    Clique& ranks = (between == Between::row_ranks ? row_ : experts_).value();
    run(ranks, action, [&](ncclComm_t clique, cudaStream_t stream) {
      check(ncclGroupStart(), action);
      for (const auto& [peer, bytes] : sent)
        check(ncclSend(bytes.data(), bytes.size(), ncclUint8, peer, clique, stream), action);
      for (const auto& [peer, bytes] : received)
        check(ncclRecv(bytes.data(), bytes.size(), ncclUint8, peer, clique, stream), action);
      return ncclGroupEnd();
    });
  }

 private:
  Clique& clique_of(Among among) { return among == Among::shards ? shard_ : co_owners_.value(); }

  template <class Start>
  void run(Clique& clique, const char* action, const Start& start) {
    if (clique.handle() == nullptr) return;
    try {
      wait(clique, action, stream_.run([&](cudaStream_t stream) {
        check(start(clique.handle(), stream), action);
      }));
    } catch (const Error&) {
      clique.abort();
      throw;
    }
  }

  // A network error does not end NCCL's kernel, so a plain wait would last for ever.
  static void wait(const Clique& clique, const char* action, cudaEvent_t end) {
    while (true) {
      const cudaError_t status = cudaEventQuery(end);
      ncclResult_t fault = ncclSuccess;
      check(ncclCommGetAsyncError(clique.handle(), &fault), action);
      if (fault != ncclInProgress) check(fault, action);
      if (status != cudaErrorNotReady) return cuda::check(status, action);
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  const Topology& topology_;
  cuda::SideStream stream_;
  Clique shard_;
  Clique data_;
  std::optional<Clique> experts_, co_owners_, row_;
};

}  // namespace

std::unique_ptr<Collectives> make_collectives(const Topology& topology, bool avoids_nccl) {
  if (avoids_nccl) return std::make_unique<StagedCollectives>(topology);
  int version = 0;
  ncclGetVersion(&version);
  topology.world.require_same("the version of NCCL", std::to_string(version));
  return std::make_unique<NcclCollectives>(topology);
}

}  // namespace lockstep
