#pragma once

#include <functional>

#include "model/kernels/kernels.hpp"

namespace lockstep::cpu {

/// Each replaces the kernels that its file tunes, for the best instruction set of this processor.
void install_linear(Kernels& kernels);
void install_elementwise(Kernels& kernels);
void install_rowwise(Kernels& kernels);
void install_attention(Kernels& kernels);
void install_optimizer(Kernels& kernels);

/// Runs `task(i)` for every i below `count`; idle threads take the next task. How work is cut into
/// tasks must follow from shapes alone.
void run_tasks(const ExecSpace& space, const char* label, Index count,
               const std::function<void(Index)>& task);

/// Runs `task(begin, end)` over consecutive ranges of at most `grain` items.
void run_ranges(const ExecSpace& space, const char* label, Index count, Index grain,
                const std::function<void(Index, Index)>& task);

/// Aligned memory of the calling thread, valid until its next call.
float* thread_scratch(Index floats);

/// out = factor * a b + keep * out, in fp32 on the calling thread alone.
void sgemm(float factor, Operand a, Operand b, float keep, Matrix out);

}  // namespace lockstep::cpu
