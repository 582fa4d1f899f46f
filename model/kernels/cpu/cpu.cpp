#include "model/kernels/cpu/cpu.hpp"

#include <dnnl.h>
#include <hwy/aligned_allocator.h>
#include <hwy/targets.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>

#include "model/core/errors.hpp"
#include "model/core/kokkos.hpp"

namespace lockstep {
namespace cpu {

void run_tasks(const ExecSpace& space, const char* label, Index count,
               const std::function<void(Index)>& task) {
  if (count == 1) return task(0);
  std::atomic<Index> next{0};
  std::mutex failure_mutex;
  std::exception_ptr failure;
  const Index workers = std::min<Index>(count, space.instance.concurrency());
  for_each_index(space, label, workers, [&](Index /*worker*/) {
    try {
      for (Index index = next++; index < count; index = next++) task(index);
    } catch (...) {
      const std::lock_guard<std::mutex> lock(failure_mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

void run_ranges(const ExecSpace& space, const char* label, Index count, Index grain,
                const std::function<void(Index, Index)>& task) {
  run_tasks(space, label, ceil_div(count, grain),
            [&](Index index) { task(index * grain, std::min(count, (index + 1) * grain)); });
}

float* thread_scratch(Index floats) {
  thread_local decltype(hwy::AllocateAligned<float>(0)) memory;
  thread_local Index capacity = 0;
  if (floats > capacity) {
    memory = hwy::AllocateAligned<float>(floats);
    capacity = memory ? floats : 0;
    if (!memory) throw std::bad_alloc();
  }
  return memory.get();
}

void sgemm(float factor, Operand a, Operand b, float keep, Matrix out) {
  // oneDNN cuts a product by the threads that it sees, which would change the bits.
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl_status_t status =
      dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', out.rows, out.columns,
                 a.columns(), factor, a.matrix.floats(), a.matrix.stride, b.matrix.floats(),
                 b.matrix.stride, keep, out.floats(), out.stride);
  omp_set_num_threads(threads);
  if (status != dnnl_success) throw Error("oneDNN failed with status " + std::to_string(status));
}

}  // namespace cpu

namespace {

/// Makes Highway follow oneDNN, so that ONEDNN_MAX_CPU_ISA=AVX2 holds back every kernel.
void match_instruction_sets() {
#if HWY_ARCH_X86
  const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  if ((isa & dnnl_cpu_isa_avx512_core) != dnnl_cpu_isa_avx512_core) {
    hwy::DisableTargets(HWY_AVX2 - 1);  // Better targets have lower bits.
  }
#endif
}

}  // namespace

const Kernels& tuned_kernels() {
  static const Kernels table = [] {
    const unsigned runtime = dnnl_version()->cpu_runtime;
    if (runtime != DNNL_RUNTIME_OMP && runtime != DNNL_RUNTIME_SEQ) {
      throw Error("this oneDNN has its own thread pool; use an OpenMP or sequential build of it");
    }
    match_instruction_sets();
    Kernels kernels = portable_kernels();
    cpu::install_linear(kernels);
    cpu::install_elementwise(kernels);
    cpu::install_rowwise(kernels);
    cpu::install_attention(kernels);
    cpu::install_optimizer(kernels);
    return kernels;
  }();
  return table;
}

std::string describe_tuned_kernels() {
  match_instruction_sets();
  const dnnl_version_t* version = dnnl_version();
  return std::string(hwy::TargetName(hwy::SupportedAndGeneratedTargets().front())) + ", oneDNN " +
         std::to_string(version->major) + "." + std::to_string(version->minor);
}

}  // namespace lockstep
