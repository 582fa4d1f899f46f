#include "model/kernels/host/peak.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/host/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <algorithm>
#include <ctime>

HWY_BEFORE_NAMESPACE();
namespace lockstep::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the count of operations. Ten independent chains fill two pipes that are five deep.
double multiply_and_add(int rounds) {
  static thread_local volatile float unknown = 0.5F;
  const hn::ScalableTag<float> tag;
  const auto next = [&] { return hn::Set(tag, unknown); };
  const auto x = next();
  auto a = next(), b = next(), c = next(), d = next(), e = next();
  auto f = next(), g = next(), h = next(), i = next(), j = next();
  for (int round = 0; round < rounds; ++round) {
    a = MulAdd(x, x, a), b = MulAdd(x, x, b), c = MulAdd(x, x, c), d = MulAdd(x, x, d);
    e = MulAdd(x, x, e), f = MulAdd(x, x, f), g = MulAdd(x, x, g), h = MulAdd(x, x, h);
    i = MulAdd(x, x, i), j = MulAdd(x, x, j);
  }
  const auto sum = Add(Add(Add(Add(a, b), Add(c, d)), Add(Add(e, f), Add(g, h))), Add(i, j));
  unknown = std::min(GetLane(sum), 0.5F);
  return 20.0 * rounds * static_cast<double>(Lanes(tag));
}

}  // namespace
}  // namespace lockstep::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::host {
namespace {

double processor_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace

HWY_EXPORT(multiply_and_add);

double measure_peak_flops() {
  double best = 0;
  for (int trial = 0; trial < 3; ++trial) {
    const double start = processor_seconds();
    const double operations = HWY_DYNAMIC_DISPATCH(multiply_and_add)(250'000);
    if (const double seconds = processor_seconds() - start; seconds > 0) {
      best = std::max(best, operations / seconds);
    }
  }
  return best;
}

}  // namespace lockstep::host
#endif
