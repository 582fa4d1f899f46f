#include "model/kernels/softmax.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/host/softmax.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {
namespace {

float softmax_weights(const float* logits, Index count, float factor, float* weights,
                      float* run_sums) {
  namespace vectors = cpu::HWY_NAMESPACE;
  vectors::scale_row(logits, factor, count, weights);
  const float highest = vectors::highest_of(weights, count);
  for (Index first = 0; first < count; first += softmax_run) {
    *run_sums++ =
        vectors::exponentiate(weights + first, highest, std::min(softmax_run, count - first));
  }
  return highest;
}

}  // namespace
}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {
HWY_EXPORT(softmax_weights);
float softmax_weights(const float* logits, Index count, float factor, float* weights,
                      float* run_sums) {
  return HWY_DYNAMIC_DISPATCH(softmax_weights)(logits, count, factor, weights, run_sums);
}
}  // namespace lockstep
#endif
