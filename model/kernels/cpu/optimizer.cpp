// Passes over the training state. They are plain loops, compiled once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <xxhash.h>

#include "model/core/tensor_spec.hpp"
#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr Index blocks_per_task = 16;

template <class Body>
void for_each_block(const ExecSpace& space, const char* label, Index count, const Body& body) {
  run_ranges(space, label, count, blocks_per_task * block_size,
             [&](Index begin, Index end) HWY_ATTR {
               for (Index first = begin; first < end; first += block_size) {
                 body(first, std::min(block_size, end - first));
               }
             });
}

// A loop of its own, because only AVX-512 and Arm convert vectors of 64-bit integers.
HWY_INLINE void to_floats(const Fixed* totals, Index count, float* HWY_RESTRICT values) {
  for (Index i = 0; i < count; ++i) values[i] = from_fixed(totals[i]);
}

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares) {
  const auto sum_block = [&](Index first, Index /*count*/) HWY_ATTR {
    constexpr Index lanes = 32;
    std::array<float, block_size> values;
    std::array<double, lanes> sums{};
    to_floats(gradient + first, block_size, values.data());
    for (Index i = 0; i < block_size; i += lanes) {
      for (Index lane = 0; lane < lanes; ++lane) {
        sums[lane] += static_cast<double>(values[i + lane]) * values[i + lane];
      }
    }
    double total = 0;
    for (const double sum : sums) total += sum;
    squares[first / block_size] = total;
  };
  for_each_block(space, "block_squares", blocks * block_size, sum_block);
}

HWY_INLINE void update(const AdamWStep step, Index count, const float* HWY_RESTRICT gradient,
                       float* HWY_RESTRICT master, float* HWY_RESTRICT first_moment,
                       float* HWY_RESTRICT second_moment) {
  for (Index i = 0; i < count; ++i) {
    adamw_element(step, gradient[i], master[i], first_moment[i], second_moment[i]);
  }
}

void adamw(const ExecSpace& space, const AdamWStep& step, const OptimizerSlice& slice) {
  for_each_block(space, "adamw", slice.count, [&](Index first, Index count) HWY_ATTR {
    std::array<float, block_size> gradient;
    to_floats(slice.gradient + first, count, gradient.data());
    std::fill_n(slice.gradient + first, count, 0);
    update(step, count, gradient.data(), slice.master + first, slice.first_moment + first,
           slice.second_moment + first);
    if (slice.compute.empty()) return;
    write_row(slice.master + first, slice.compute.column_range(first, count), 0);
  });
}

void block_hashes(const ExecSpace& space, const float* values, Index count, std::uint64_t seed,
                  std::uint64_t* hashes) {
  for_each_block(space, "block_hashes", count, [&](Index first, Index length) HWY_ATTR {
    const Index block = first / block_size;
    hashes[block] = XXH64(values + first, length * sizeof(float), seed + block);
  });
}

void install(Kernels& kernels) {
  kernels.block_squares = block_squares;
  kernels.adamw = adamw;
  kernels.block_hashes = block_hashes;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_optimizer(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
