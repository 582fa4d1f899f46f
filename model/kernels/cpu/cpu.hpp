#pragma once

#include <functional>

#include "model/kernels/kernels.hpp"

namespace lockstep::cpu {

/// Each replaces the kernels that its file tunes, for the best instruction set of this processor.
void install_linear(Kernels& kernels);
void install_elementwise(Kernels& kernels);
void install_rowwise(Kernels& kernels);
void install_divergence(Kernels& kernels);
void install_attention(Kernels& kernels);
void install_cached_attention(Kernels& kernels);
void install_routing(Kernels& kernels);
void install_convolution(Kernels& kernels);
void install_delta_rule(Kernels& kernels);
void install_optimizer(Kernels& kernels);
void install_nf4(Kernels& kernels);

Index thread_count(const ExecSpace& space);

/// Runs `task(i)` for every i below `count`; idle threads take the next task. Where the cut into
/// tasks decides the order of a sum, it must follow from shapes alone.
void run_tasks(const ExecSpace& space, const char* label, Index count,
               const std::function<void(Index)>& task);

/// Runs `task(begin, end)` over consecutive ranges of at most `grain` items.
void run_ranges(const ExecSpace& space, const char* label, Index count, Index grain,
                const std::function<void(Index, Index)>& task);

/// Aligned memory of the calling thread, valid until its next call.
float* thread_scratch(Index floats);

}  // namespace lockstep::cpu
