// NCCL between the processes of one machine. An id names shared memory, so ranks meet only if they
// were told the same one, and each puts its data in the place of the rank that it gave.
#include <fcntl.h>
#include <fmt/core.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "tests/gpu/simulated/simulation.hpp"

using lockstep::Index;
using namespace lockstep::simulated;

namespace {

constexpr int most_ranks = 8;
constexpr std::size_t most_bytes = std::size_t{1} << 28;  // Pages count only once they are used.

struct Call {
  char operation;
  std::size_t count;
  bool operator==(const Call&) const = default;
};

/// The MIG slices of a GPU have its bus id.
struct Seat {
  int host, bus;
  bool operator==(const Seat&) const = default;
};

struct Meeting {
  std::atomic<int> arrivals;
  std::array<Seat, most_ranks> seats;
  std::array<Call, most_ranks> calls;
  /// By sender: one more than the rank that its bytes wait for, or zero.
  std::array<std::atomic<int>, most_ranks> addressees;
  std::array<std::array<char, most_bytes>, most_ranks> sent;
};

}  // namespace

struct ncclComm {
  Meeting* meeting;
  int ranks, rank;
  int barriers = 0;
  ncclResult_t fault = ncclSuccess;

  void barrier() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
    ++meeting->arrivals;
    for (++barriers; meeting->arrivals < barriers * ranks;) {
      require(std::chrono::steady_clock::now() < deadline, "a rank never joined an NCCL call");
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  /// The real one maps its peers' memory at the first collective, whether or not it sees their
  /// GPUs.
  bool may_open_peers() const {
    return std::ranges::all_of(std::span(meeting->seats).first(ranks), [&](const Seat& peer) {
      return peer.host != meeting->seats[rank].host ||
             access(fmt::format("/dev/nvidia{}", peer.bus).c_str(), R_OK | W_OK) == 0;
    });
  }

  void sum(std::size_t first, std::size_t count, void* out) const {
    std::vector<std::uint64_t> total(count);
    for (int other = 0; other < ranks; ++other) {
      const auto* words = reinterpret_cast<const std::uint64_t*>(meeting->sent[other].data());
      for (std::size_t i = 0; i < count; ++i) total[i] += words[first + i];
    }
    memcpy(out, total.data(), count * sizeof(std::uint64_t));
  }

  /// `in_place` is how far after the start of the larger buffer the smaller must lie, if inside it.
  ncclResult_t start(Call call, std::span<const char> sent, std::span<const char> received,
                     std::size_t in_place, cudaStream_t stream, std::function<void()> receive) {
    const auto [small, large] =
        sent.size() < received.size() ? std::pair(sent, received) : std::pair(received, sent);
    const bool apart =
        small.data() >= large.data() + large.size() || large.data() >= small.data() + small.size();
    require(apart || small.data() == large.data() + in_place, "NCCL's buffers overlap");
    require(is_device_memory(small.data(), std::ssize(small)) &&
                is_device_memory(large.data(), std::ssize(large)) && sent.size() <= most_bytes,
            "NCCL's buffers are not in device memory");
    require(stream != kernel_stream(), "a collective would hold up the kernels");
    if (!may_open_peers()) return ncclUnhandledCudaError;
    if (network_is_down) {
      hang(stream);
      fault = ncclRemoteError;
      return ncclSuccess;
    }
    enqueue(stream, [=, this, finish = std::move(receive)] {
      meeting->calls[rank] = call;
      std::ranges::copy(sent, meeting->sent[rank].begin());
      barrier();
      require(meeting->calls[0] == call, "ranks are in different NCCL calls");
      finish();
      barrier();
    });
    return ncclSuccess;
  }
};

namespace {

std::span<const char> bytes_at(const void* address, std::size_t count) {
  return {static_cast<const char*>(address), count};
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return "simulated"; }

// The name lies behind a zero byte, since a real id is not text either.
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  static int made = 0;
  *uniqueId = {};
  fmt::format_to(&uniqueId->internal[64], "/lockstep-simulated-nccl-{}-{}", getpid(), ++made);
  const int file = shm_open(&uniqueId->internal[64], O_CREAT | O_TRUNC | O_RDWR, 0600);
  require(ftruncate(file, sizeof(Meeting)) == 0, "there is no shared memory");
  close(file);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  const int file = shm_open(&commId.internal[64], O_RDWR, 0);
  if (file < 0 || rank >= nranks || nranks > most_ranks) return ncclInvalidArgument;
  void* memory = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *comm = new ncclComm{static_cast<Meeting*>(memory), nranks, rank};
  const char* host = getenv("NCCL_HOSTID");
  const std::span seats = std::span((*comm)->meeting->seats).first(nranks);
  seats[rank] = {host == nullptr ? 1 : host[strlen(host) - 1], current_slot()};
  (*comm)->barrier();
  shm_unlink(&commId.internal[64]);
  require(std::ranges::count(seats, Seat{}) == 0, "two ranks gave NCCL the same rank");
  return std::ranges::count(seats, seats[rank]) == 1 ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  require(comm->fault == ncclSuccess, "a failed communicator would never finish");
  munmap(comm->meeting, sizeof(Meeting));
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ++counts.nccl_aborts;
  comm->fault = ncclSuccess;
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->fault;
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  if (datatype != ncclUint8) return ncclInvalidArgument;
  return comm->start({'g', sendcount}, bytes_at(sendbuff, sendcount),
                     bytes_at(recvbuff, sendcount * comm->ranks), sendcount * comm->rank, stream,
                     [=] {
                       for (int other = 0; other < comm->ranks; ++other) {
                         memcpy(static_cast<char*>(recvbuff) + other * sendcount,
                                comm->meeting->sent[other].data(), sendcount);
                       }
                     });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  if (datatype != ncclInt64 || op != ncclSum) return ncclInvalidArgument;
  const std::size_t part = recvcount * sizeof(std::int64_t);
  return comm->start({'s', recvcount}, bytes_at(sendbuff, part * comm->ranks),
                     bytes_at(recvbuff, part), part * comm->rank, stream,
                     [=] { comm->sum(recvcount * comm->rank, recvcount, recvbuff); });
}

namespace {

/// What the open group does. The sends come first, and last the wait until they have been taken.
struct Group {
  cudaStream_t stream = nullptr;
  struct Step {
    int distance;  ///< From the sender to the receiver, round the ring.
    int number;    ///< Among the sends or the receives at that distance.
    enum Kind { send, receive, end_of_send } kind;
    std::function<void()> run;
  };
  std::vector<Step> steps = {};

  void add(int distance, Step::Kind kind, std::function<void()> run) {
    const auto before = std::ranges::count_if(
        steps, [&](const Step& step) { return step.distance == distance && step.kind == kind; });
    steps.push_back({distance, static_cast<int>(before), kind, std::move(run)});
  }
};
thread_local std::optional<Group> open_group;

void wait_for(const std::atomic<int>& value, int wanted) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  while (value != wanted) {
    require(std::chrono::steady_clock::now() < deadline, "a send and a receive never met");
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

Group& group_for(const void* buffer, size_t count, ncclDataType_t datatype, cudaStream_t stream) {
  require(open_group.has_value(), "a send or a receive outside a group could block the other");
  require(datatype == ncclUint8 && count <= most_bytes &&
              is_device_memory(buffer, static_cast<Index>(count)),
          "NCCL's buffers are not in device memory");
  require(stream != kernel_stream(), "an exchange would hold up the kernels");
  open_group.value().stream = stream;
  return open_group.value();
}

}  // namespace

ncclResult_t ncclGroupStart() {
  open_group = Group{};
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  Group& group = group_for(sendbuff, count, datatype, stream);
  Meeting* meeting = comm->meeting;
  const int own = comm->rank;
  const int distance = (peer - own + comm->ranks) % comm->ranks;
  group.add(distance, Group::Step::send, [=] {
    memcpy(meeting->sent[own].data(), sendbuff, count);
    meeting->calls[own] = {'p', count};
    meeting->addressees[own] = peer + 1;
  });
  group.add(distance, Group::Step::end_of_send, [=] { wait_for(meeting->addressees[own], 0); });
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const int distance = (comm->rank - peer + comm->ranks) % comm->ranks;
  group_for(recvbuff, count, datatype, stream).add(distance, Group::Step::receive, [=] {
    Meeting* meeting = comm->meeting;
    wait_for(meeting->addressees[peer], comm->rank + 1);
    require(meeting->calls[peer] == Call{'p', count}, "a send and its receive differ in size");
    memcpy(recvbuff, meeting->sent[peer].data(), count);
    meeting->addressees[peer] = 0;
  });
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  Group group = std::exchange(open_group, std::nullopt).value();
  // A sender has room for one message, so all ranks take theirs in one order.
  std::ranges::sort(group.steps, {}, [](const Group::Step& step) {
    return std::tuple(step.distance, step.number, step.kind);
  });
  for (const Group::Step& step : group.steps) enqueue(group.stream, step.run);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (datatype != ncclInt64 || op != ncclSum) return ncclInvalidArgument;
  const std::size_t bytes = count * sizeof(std::int64_t);
  return comm->start({'r', count}, bytes_at(sendbuff, bytes), bytes_at(recvbuff, bytes), 0, stream,
                     [=] { comm->sum(0, count, recvbuff); });
}
