// The loop over rows. Highway includes this file once per instruction set.
#if defined(LOCKSTEP_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_ROWS_INL
#undef LOCKSTEP_CPU_ROWS_INL
#else
#define LOCKSTEP_CPU_ROWS_INL
#endif

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// Runs `body(row, buffers)`, with `Buffers` fp32 rows of the thread's own, each as wide as
/// `shape`.
template <std::size_t Buffers, class Body>
void for_each_row(const ExecSpace& space, const char* label, const Matrix& shape,
                  const Body& body) {
  const Index width = round_up(shape.columns, 16);
  const Index grain = ceil_div(16384, width);
  run_ranges(space, label, shape.rows, grain, [&](Index begin, Index end) HWY_ATTR {
    float* memory = thread_scratch(width * Index{Buffers});
    std::array<float*, Buffers> buffers;
    for (std::size_t i = 0; i < Buffers; ++i) buffers[i] = memory + i * width;
    for (Index row = begin; row < end; ++row) body(row, buffers);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
