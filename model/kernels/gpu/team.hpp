#pragma once

#include "model/kernels/gpu/pack.hpp"
#include "model/kernels/gpu/shared_bytes.hpp"

namespace lockstep::gpu {

/// A team kernel is written for exactly this many workers, so its sums have one order everywhere.
/// On a GPU each is a thread of a block. On a CPU a few threads take them in turns.
inline constexpr int workers = 256;
inline constexpr int warp = 32;

using TeamMember = Kokkos::TeamPolicy<DeviceExecution>::member_type;

/// A value that each worker keeps from step to step: on a GPU, in registers.
template <class T>
class PerWorker {
 public:
#ifdef __CUDA_ARCH__
  LOCKSTEP_INLINE T& operator[](int /*worker*/) { return value_; }

 private:
  T value_;
#else
  LOCKSTEP_INLINE T& operator[](int worker) { return values_[worker]; }

 private:
  Array<T, workers> values_;
#endif
};

/// The workers of one team, and the scratch memory that they share.
template <class Shared>
struct Team {
  const TeamMember& member;
  Shared& shared;

  LOCKSTEP_INLINE Index number() const { return member.league_rank(); }

  /// Runs `body(worker)` for all workers, which see each other's writes in later steps only.
  template <class Body>
  LOCKSTEP_INLINE void step(const Body& body) const {
#ifdef __CUDA_ARCH__
    body(member.team_rank());
#else
    // Out of order, so that a kernel which counts on an order fails on a CPU too.
    Kokkos::parallel_for(Kokkos::TeamThreadRange(member, workers),
                         [&](int turn) { body((turn * 167 + 13) % workers); });
#endif
    member.team_barrier();
  }
};

template <class Kernel>
struct KernelOfTeam {
  using Shared = typename Kernel::Shared;
  static constexpr int alignment = 16;
  // Kokkos rounds a request up, but on a GPU not the reservation.
  static constexpr int scratch_bytes = round_up(sizeof(Shared), alignment) + alignment;
  static_assert(scratch_bytes <= 32 * 1024, "more scratch memory than every back end has");

  Kernel kernel;

  LOCKSTEP_INLINE void operator()(const TeamMember& member) const {
    note_shared_bytes<scratch_bytes>();
    auto* scratch = static_cast<char*>(member.team_scratch(0).get_shmem(int{scratch_bytes}));
    scratch += (0 - reinterpret_cast<std::uintptr_t>(scratch)) % alignment;
#ifndef __CUDA_ARCH__
    // What a kernel reads before it has written it becomes NaN.
    member.team_barrier();
    if (member.team_rank() == 0) memset(scratch, 0xff, sizeof(Shared));
    member.team_barrier();
#endif
    kernel(Team<Shared>{member, *reinterpret_cast<Shared*>(scratch)});
  }
};

/// Runs `kernel(team)` on `count` teams. The compiler leaves a multiprocessor registers for
/// `resident` of them, which a kernel that waits for memory needs.
template <int resident = 4, class Kernel>
void for_each_team(const ExecSpace& space, const char* label, Index count, const Kernel& kernel) {
  using Policy = Kokkos::TeamPolicy<DeviceExecution, Kokkos::LaunchBounds<workers, resident>>;
  if (count >= Index{1} << 31) throw std::logic_error(std::string(label) + ": too many teams");
  if (count == 0) return;
  submit_kernel([&space, label, count, kernel] {
    constexpr bool on_host = std::is_same_v<DeviceMemory, Kokkos::HostSpace>;
    const int threads = on_host ? std::min<int>(space.instance.concurrency(), 4) : workers;
    Policy policy(space.instance, static_cast<int>(count), threads);
    policy.set_scratch_size(0, Kokkos::PerTeam(KernelOfTeam<Kernel>::scratch_bytes));
    Kokkos::parallel_for(label, without_waiting(policy), KernelOfTeam<Kernel>{kernel});
  });
}

/// The first column of a worker's share of a row; the next is as many packs on as there are
/// sharers.
template <int width>
LOCKSTEP_INLINE Index first_column(int sharer) {
  return Index{sharer} * width;
}

}  // namespace lockstep::gpu
