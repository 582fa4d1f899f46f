#pragma once

// The instructions of sm_80 and later that Kokkos does not offer: tensor cores, the loads that feed
// them, and more than 48 KiB of shared memory. Without nvcc they are only declared, and the
// simulated GPU defines them.

#include <functional>

#include "model/kernels/gpu/pack.hpp"
#include "model/kernels/gpu/shared_bytes.hpp"

#ifdef __CUDACC__
#include "model/core/cuda/stream.hpp"
#define LOCKSTEP_ON_GPU __device__ __forceinline__
#define LOCKSTEP_NO_UNROLL _Pragma("unroll 1")
#else
#define LOCKSTEP_ON_GPU inline
#define LOCKSTEP_NO_UNROLL
#endif

namespace lockstep::gpu {

/// The most that a block may have on sm_86, sm_89 and sm_120. Other GPUs allow more.
inline constexpr int most_shared_bytes = 99 * 1024;

/// A thread's share of four 8 by 8 matrices of 16-bit numbers: two neighbours from each.
using Fragment = Array<std::uint32_t, 4>;
/// A thread's share of a 16 by 8 product. Lane 4 g + t has columns 2 t and 2 t + 1, first of row g
/// and then of row g + 8.
using Cells = Array<float, 4>;

#ifdef __CUDACC__

LOCKSTEP_ON_GPU int thread_number() { return static_cast<int>(threadIdx.x); }
/// The compiler takes this for a new value each time. It cannot then compute what follows from it
/// before a loop, and spend registers on keeping that.
LOCKSTEP_ON_GPU int thread_number_again() {
  std::uint32_t number;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
  return static_cast<int>(number % 1024);
}
LOCKSTEP_ON_GPU int block_number() { return static_cast<int>(blockIdx.x); }
LOCKSTEP_ON_GPU void sync_block() { __syncthreads(); }
LOCKSTEP_ON_GPU void sync_warp() { __syncwarp(); }

/// The value of the lane whose number differs from this one's in `bits`.
LOCKSTEP_ON_GPU float exchange(float value, int bits) {
  return __shfl_xor_sync(0xffffffffU, value, bits);
}

LOCKSTEP_ON_GPU float quick_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

LOCKSTEP_ON_GPU std::uint32_t shared_address(const void* shared) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared));
}

/// Starts to copy 4 or 16 aligned bytes, or zeros in their place if the source does not `exist`.
template <int bytes>
LOCKSTEP_ON_GPU void start_copy(void* shared, const void* global, bool exists) {
  const std::uint32_t to = shared_address(shared);
  const std::uint64_t from = __cvta_generic_to_global(global);
  const int read = exists ? bytes : 0;
  if constexpr (bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(read)
                 : "memory");
  }
}

/// Of this thread. Other threads see them after the next `sync_block`.
LOCKSTEP_ON_GPU void finish_copies() {
  asm volatile("cp.async.commit_group;\ncp.async.wait_group 0;" ::: "memory");
}

/// Lane 8 m + r gives the address of row r of matrix m.
template <bool transposes>
LOCKSTEP_ON_GPU Fragment load_fragment(const void* shared_row) {
  Fragment f;
  if constexpr (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(shared_address(shared_row))
                 : "memory");
  }
  return f;
}

/// sums += a b, for a 16 by 16 matrix and a 16 by 8 one. The quarters of `a` go down and then
/// across. Each half of `b` is transposed.
template <DType dtype>
LOCKSTEP_ON_GPU void multiply_add(const Fragment& a, std::uint32_t upper_b, std::uint32_t lower_b,
                                  Cells& sums) {
  if constexpr (dtype == DType::bf16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(upper_b), "r"(lower_b));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(upper_b), "r"(lower_b));
  }
}

LOCKSTEP_ON_GPU void store_pair(std::uint16_t* to, std::uint32_t pair) {
  *reinterpret_cast<std::uint32_t*>(to) = pair;
}
LOCKSTEP_ON_GPU void copy_chunk(std::uint16_t* to, const std::uint16_t* from) {
  *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::threads, Kernel::resident_blocks)
    run_block([[maybe_unused]] const Kernel kernel) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(128) unsigned char shared_of_block[];
  note_shared_bytes<Kernel::shared_bytes>();
  kernel(shared_of_block);
#else
  static_assert(sizeof(&Kernel::operator()) > 0);  // Or nvcc would warn that nothing uses it.
  __trap();
#endif
}

#else

int thread_number();
int block_number();
void sync_block();
float exchange(float value, int bits);
void start_copy(void* shared, const void* global, int bytes, bool exists);
void finish_copies();
Fragment load_fragment(const void* shared_row, bool transposes);
void multiply_add(DType dtype, const Fragment& a, std::uint32_t upper_b, std::uint32_t lower_b,
                  Cells& sums);
void run_blocks(Index count, int threads, int shared_bytes,
                const std::function<void(unsigned char*)>& kernel);

void copy_chunk(std::uint16_t* to, const std::uint16_t* from);

inline int thread_number_again() { return thread_number(); }
inline void sync_warp() { exchange(0, 0); }
inline float quick_exp2(float x) { return exp2f(x); }
inline void store_pair(std::uint16_t* to, std::uint32_t pair) { memcpy(to, &pair, sizeof pair); }

template <int bytes>
void start_copy(void* shared, const void* global, bool exists) {
  start_copy(shared, global, bytes, exists);
}
template <bool transposes>
Fragment load_fragment(const void* shared_row) {
  return load_fragment(shared_row, transposes);
}
template <DType dtype>
void multiply_add(const Fragment& a, std::uint32_t upper_b, std::uint32_t lower_b, Cells& sums) {
  multiply_add(dtype, a, upper_b, lower_b, sums);
}

#endif

/// Runs `kernel(shared memory)` on every thread of `count` blocks.
template <class Kernel>
void for_each_block([[maybe_unused]] const ExecSpace& space, Index count, const Kernel& kernel) {
  static_assert(Kernel::shared_bytes <= most_shared_bytes);
  if (count >= Index{1} << 31) throw std::logic_error("too many blocks");
#ifdef __CUDACC__
  static const cudaError_t allowed = cudaFuncSetAttribute(
      run_block<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, Kernel::shared_bytes);
  cuda::check(allowed, "reserve a kernel's shared memory");
  run_block<Kernel>
      <<<count, Kernel::threads, Kernel::shared_bytes, cuda_stream_of(space)>>>(kernel);
  cuda::check(cudaGetLastError(), "start a kernel");
#else
  submit_kernel([=] { run_blocks(count, Kernel::threads, Kernel::shared_bytes, kernel); });
#endif
}

}  // namespace lockstep::gpu
