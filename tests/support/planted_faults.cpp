// A Kokkos tool that makes one rank faulty, so that the program needs no hooks for tests. It is
// also preloaded, to stand before MPI. PLANTED_FAULT holds a fault's name, the rank and the step.
// For "unreadable", which fails the reads of shards, the last is the number of the error.
#include <mpi.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cfenv>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <thread>
#include <vector>

namespace {

struct Plot {
  std::string fault;
  int step = 0;
  int steps_begun = 0;
  std::vector<unsigned char*> weights;

  Plot() {
    const char* planted = std::getenv("PLANTED_FAULT");
    const char* own_rank = std::getenv("PMIX_RANK");
    std::string rank;
    std::istringstream(planted == nullptr ? "" : planted) >> fault >> rank >> step;
    if (rank != (own_rank == nullptr ? "0" : own_rank)) fault.clear();
  }

  bool is_now(const char* name) const { return fault == name && steps_begun == step; }
};

Plot& plot() {
  static Plot only;
  return only;
}

struct SpaceName {
  char name[64];  // NOLINT(*-avoid-c-arrays): as Kokkos passes it
};

std::atomic<bool> loses_sums = false;

}  // namespace

extern "C" {

void kokkosp_allocate_data(SpaceName /*space*/, const char* label, void* start,
                           std::uint64_t /*bytes*/) {
  if (label != std::string_view("weights")) return;
  // The data starts on the first page boundary after Kokkos's header.
  unsigned char* data = static_cast<unsigned char*>(start) + 128;
  plot().weights.push_back(data + (-reinterpret_cast<std::uintptr_t>(data) & 4095));
}

void kokkosp_push_profile_region(const char* name) {
  Plot& planted = plot();
  const std::string_view region = name;
  if (region == "step") ++planted.steps_begun;
  if (planted.fault == "tell") std::cerr << "region " << region << "\n";
  if (planted.is_now("flip") && region == "loss") {
    planted.weights.at(1)[1] ^= 1;
    planted.fault.clear();
  }
  if (planted.is_now("ruin") && region == "forward") std::memset(planted.weights.at(0), 0xff, 4096);
  if (planted.fault == "slow" && region == "loss") {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  }
  if (planted.is_now("wait") && region == "step") {
    const char* gate = std::getenv("PLANTED_GATE");
    while (gate != nullptr && !std::filesystem::exists(gate)) usleep(2000);
  }
  if (planted.is_now("miscalculate") && region == "backward") std::fesetround(FE_UPWARD);
  if (region == "step") loses_sums = planted.is_now("drop");
  if (region == "data") loses_sums = false;
}

void kokkosp_pop_profile_region() {}

void kokkosp_begin_parallel_for(const char* name, std::uint32_t /*device*/, std::uint64_t* /*id*/) {
  if (plot().is_now("misround") && name == std::string_view("adamw")) std::fesetround(FE_UPWARD);
}

void kokkosp_end_parallel_for(std::uint64_t /*id*/) {
  if (plot().is_now("misround")) std::fesetround(FE_TONEAREST);
}

ssize_t planted_read(int file, void* bytes, size_t count, off_t offset) __asm__("pread");
ssize_t planted_read(int file, void* bytes, size_t count, off_t offset) {
  if (plot().fault == "unreadable" &&
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file)).extension() == ".h5") {
    errno = plot().step;
    return -1;
  }
  return syscall(SYS_pread64, file, bytes, count, offset);
}

// As on a system that lets no process trace its parent.
long ptrace(int request, pid_t process, void* address, void* data) {
  if (std::getenv("PLANTED_NO_TRACING") == nullptr) {
    return syscall(SYS_ptrace, request, process, address, data);
  }
  errno = EPERM;
  return -1;
}

// NOLINTNEXTLINE(readability-identifier-naming): MPI's name
int MPI_Iallreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm, MPI_Request* request) {
  if (loses_sums && op == MPI_SUM) std::memset(recvbuf, 0, count * sizeof(std::int64_t));
  return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
}

// The second of two ranks sends the first half of a small group's sums, and keeps the other.
// NOLINTNEXTLINE(readability-identifier-naming): MPI's name
int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request* request) {
  if (loses_sums && datatype == MPI_INT64_T) {
    std::memset(const_cast<void*>(buf), 0, 2 * sizeof(std::int64_t) * count);
  }
  if (plot().is_now("garble") && datatype == MPI_INT64_T && count > 0) {
    *static_cast<std::int64_t*>(const_cast<void*>(buf)) ^= 1;
  }
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
}
