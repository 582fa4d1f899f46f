#pragma once

// Hopper's barriers, copier and matrix instructions. Shared memory is named by 32-bit addresses.

#include <cuda.h>

#include <cstdint>

#include "model/kernels/hopper/panel.hpp"

#define LOCKSTEP_ON_HOPPER __device__ __forceinline__

namespace lockstep::hopper {

using Shared = std::uint32_t;

inline constexpr float log2_e = 1.44269504F;
inline constexpr unsigned whole_warp = ~0U;

LOCKSTEP_ON_HOPPER int lane() { return threadIdx.x % 32; }

/// A thread has cells in two rows, which lie 8 apart.
LOCKSTEP_ON_HOPPER int row_of(int cell) { return cell / 2 % 2; }
/// The i-th cell of one of them.
LOCKSTEP_ON_HOPPER int cell_of(int row, int i) { return i / 2 * 4 + 2 * row + i % 2; }

/// Over the four lanes that share a row. All of them get the same bits.
LOCKSTEP_ON_HOPPER float sum_of_row(float value) {
  value += __shfl_xor_sync(whole_warp, value, 1);
  return value + __shfl_xor_sync(whole_warp, value, 2);
}
LOCKSTEP_ON_HOPPER float highest_of_row(float value) {
  value = fmaxf(value, __shfl_xor_sync(whole_warp, value, 1));
  return fmaxf(value, __shfl_xor_sync(whole_warp, value, 2));
}

/// The compiler serialises products under a branch unless it knows that a warp takes it as one.
LOCKSTEP_ON_HOPPER int uniform(int value) { return __shfl_sync(whole_warp, value, 0); }

template <class T>
LOCKSTEP_ON_HOPPER T* pointer_to(Shared address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// It flips its phase when all arrivals and all expected bytes have come.
struct Barrier {
  static constexpr int bytes = 8;
  Shared address;

  LOCKSTEP_ON_HOPPER void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  LOCKSTEP_ON_HOPPER void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  /// At the same address in a block of this one's cluster.
  LOCKSTEP_ON_HOPPER void arrive_in(int block) const {
    asm volatile(
        "{.reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [there];}" ::"r"(address),
        "r"(block)
        : "memory");
  }
  LOCKSTEP_ON_HOPPER void arrive_expecting(int copied_bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                 "r"(copied_bytes)
                 : "memory");
  }
  LOCKSTEP_ON_HOPPER void wait(int phase) const {
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;}" ::"r"(address),
        "r"(phase)
        : "memory");
  }
};

LOCKSTEP_ON_HOPPER void prepare_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Rows past the matrix's end arrive as zeros.
LOCKSTEP_ON_HOPPER void fetch_panel(Shared to, const CUtensorMap& from, int row, int column,
                                    Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];" ::"r"(to),
      "l"(&from), "r"(full.address), "r"(column), "r"(row)
      : "memory");
}

/// To the same addresses in both blocks of a cluster.
LOCKSTEP_ON_HOPPER void fetch_panel_for_both(Shared to, const CUtensorMap& from, int row,
                                             int column, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
      "l"(&from), "r"(full.address), "r"(column), "r"(row), "h"(std::uint16_t{3})
      : "memory");
}

/// What lies past the matrix's end is left out.
LOCKSTEP_ON_HOPPER void store_panel(Shared from, const CUtensorMap& to, int row, int column) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];" ::"r"(from),
      "l"(&to), "r"(column), "r"(row)
      : "memory");
}

/// Adds each element atomically. It is for integers alone.
LOCKSTEP_ON_HOPPER void add_panel(Shared from, const CUtensorMap& to, int row, int column) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%1, {%2, %3}], [%0];" ::
          "r"(from),
      "l"(&to), "r"(column), "r"(row)
      : "memory");
}

/// Until the copier has read the panels that this thread has sent.
LOCKSTEP_ON_HOPPER void await_sent_panels() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Lets the copier see what this thread has written to shared memory.
LOCKSTEP_ON_HOPPER void show_to_copier() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

LOCKSTEP_ON_HOPPER void await_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// One of two warp groups waits at a numbered barrier until the other signals it.
LOCKSTEP_ON_HOPPER void await_signal(int number) {
  asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory");
}
LOCKSTEP_ON_HOPPER void signal(int number) {
  asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory");
}

template <int count>
LOCKSTEP_ON_HOPPER void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count>
LOCKSTEP_ON_HOPPER void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

LOCKSTEP_ON_HOPPER void load_square(Shared from, std::uint32_t (&pairs)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(from)
               : "memory");
}

LOCKSTEP_ON_HOPPER void store_square(Shared to, const std::uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

LOCKSTEP_ON_HOPPER std::uint32_t bf16_pair(float low, float high) {
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
LOCKSTEP_ON_HOPPER float half_of(std::uint32_t pair, int which) {
  return __uint_as_float(which == 0 ? pair << 16 : pair & 0xffff0000U);
}
LOCKSTEP_ON_HOPPER float quick_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}
LOCKSTEP_ON_HOPPER float quick_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

/// Of swizzled panels. Adding 1 moves it by 16 bytes. Only a transposed operand that is wider than
/// a panel needs the distance between them.
LOCKSTEP_ON_HOPPER std::uint64_t descriptor_of(Shared tile, int panel_bytes = 16) {
  constexpr std::uint64_t eight_rows = 1024 >> 4;
  constexpr std::uint64_t swizzled = 1;
  return (tile & 0x3ffff) >> 4 | static_cast<std::uint64_t>(panel_bytes >> 4) << 16 |
         eight_rows << 32 | swizzled << 62;
}

// Products run beside the threads, in groups that finish in order.
LOCKSTEP_ON_HOPPER void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
LOCKSTEP_ON_HOPPER void end_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int groups_left>
LOCKSTEP_ON_HOPPER void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(groups_left) : "memory");
}

/// Keeps the compiler from moving work on these across the start or the end of a product.
template <int count>
LOCKSTEP_ON_HOPPER void pin(float (&cells)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+f"(cells[i])::"memory");
}

#define LOCKSTEP_FIRST_32                                                  \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LOCKSTEP_NEXT_32                                                             \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define LOCKSTEP_4_CELLS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define LOCKSTEP_16_CELLS(i) \
  LOCKSTEP_4_CELLS(i), LOCKSTEP_4_CELLS(i + 4), LOCKSTEP_4_CELLS(i + 8), LOCKSTEP_4_CELLS(i + 12)
#define LOCKSTEP_32_CELLS(i) LOCKSTEP_16_CELLS(i), LOCKSTEP_16_CELLS(i + 16)

/// 64 rows of `a` times the transpose of 64 or 128 rows of `b`, over 16 columns.
LOCKSTEP_ON_HOPPER void multiply(float (&sums)[32], std::uint64_t a, std::uint64_t b, int adds) {
  asm volatile(
      "{.reg .pred adds; setp.ne.b32 adds, %34, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" LOCKSTEP_FIRST_32
      "}, %32, %33, adds, 1, 1, 0, 0;}"
      : LOCKSTEP_32_CELLS(0)
      : "l"(a), "l"(b), "r"(adds));
}
/// A turned factor lies transposed in its panels.
template <bool turns_a = false, bool turns_b = false>
LOCKSTEP_ON_HOPPER void multiply(float (&sums)[64], std::uint64_t a, std::uint64_t b, int adds) {
  asm volatile(
      "{.reg .pred adds; setp.ne.b32 adds, %66, 0;"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" LOCKSTEP_FIRST_32
      ", " LOCKSTEP_NEXT_32 "}, %64, %65, adds, 1, 1, %67, %68;}"
      : LOCKSTEP_32_CELLS(0), LOCKSTEP_32_CELLS(32)
      : "l"(a), "l"(b), "r"(adds), "n"(int{turns_a}), "n"(int{turns_b}));
}

/// Adds 64 by 16 weights, of which a thread has four pairs, times 16 rows of `b`.
LOCKSTEP_ON_HOPPER void add_product(float (&sums)[32], const std::uint32_t* weights,
                                    std::uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" LOCKSTEP_FIRST_32
               "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
               : LOCKSTEP_32_CELLS(0)
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(b));
}
LOCKSTEP_ON_HOPPER void add_product(float (&sums)[64], const std::uint32_t* weights,
                                    std::uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" LOCKSTEP_FIRST_32
               ", " LOCKSTEP_NEXT_32 "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 1;"
               : LOCKSTEP_32_CELLS(0), LOCKSTEP_32_CELLS(32)
               : "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(b));
}

}  // namespace lockstep::hopper
