#include "model/kernels/cpu/cpu.hpp"

#include <dnnl.h>
#include <hwy/targets.h>
#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "model/core/errors.hpp"
#include "model/core/kokkos.hpp"
#include "model/core/team.hpp"
#include "model/kernels/cpu/onednn.hpp"

namespace lockstep {
namespace cpu {

Index thread_count(const ExecSpace& /*space*/) { return compute_team().working_size(); }

void run_tasks(const ExecSpace& space, const char* label, Index count,
               const std::function<void(Index)>& task) {
  run_ranges(space, label, count, 1, [&](Index index, Index /*end*/) { task(index); });
}

void run_ranges(const ExecSpace& /*space*/, const char* label, Index count, Index grain,
                const std::function<void(Index, Index)>& task) {
  run_on_compute_team(label, count, grain, task);
}

// On small pages, parts of a packed factor would compete for the same sets of the cache.
float* thread_scratch(Index floats) {
  constexpr Index huge_page = Index{2} << 20;
  thread_local std::unique_ptr<float, decltype(&std::free)> memory(nullptr, std::free);
  thread_local Index capacity = 0;
  const Index bytes = round_up(floats * Index{sizeof(float)}, huge_page);
  if (bytes > capacity) {
    memory.reset(static_cast<float*>(std::aligned_alloc(huge_page, bytes)));
    capacity = memory ? bytes : 0;
    if (!memory) throw std::bad_alloc();
    madvise(memory.get(), bytes, MADV_HUGEPAGE);
  }
  return memory.get();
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
    cpu::install_divergence(kernels);
    cpu::install_attention(kernels);
    cpu::install_cached_attention(kernels);
    cpu::install_routing(kernels);
    cpu::install_convolution(kernels);
    cpu::install_delta_rule(kernels);
    cpu::install_optimizer(kernels);
    cpu::install_nf4(kernels);
    return kernels;
  }();
  return table;
}

std::string describe_tuned_kernels() {
  match_instruction_sets();
  const std::string& narrow = cpu::bf16_instructions();
  const dnnl_version_t* version = dnnl_version();
  return std::string(hwy::TargetName(hwy::SupportedAndGeneratedTargets().front())) +
         (narrow.empty() ? "" : " with " + narrow) + ", oneDNN " + std::to_string(version->major) +
         "." + std::to_string(version->minor);
}

}  // namespace lockstep
