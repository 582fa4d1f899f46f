// Plain loops, compiled once per instruction set.
#include "model/kernels/host/optimizer.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/host/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "model/core/tensor_spec.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::host::HWY_NAMESPACE {
namespace {

void round_totals(const Fixed* totals, Index count, float* HWY_RESTRICT values) {
  std::uint64_t high_bits = 0;
  constexpr Index turn = 64;
  for (Index first = 0; first < count; first += turn) {
    // The hardware does not fetch ahead into the next page.
    for (Index i = first; i < first + turn; i += 8) __builtin_prefetch(totals + i + block_size / 2);
    for (Index i = first; i < std::min(count, first + turn); ++i) {
      high_bits |= (static_cast<std::uint64_t>(totals[i]) + (std::uint64_t{1} << 50)) >> 51;
      values[i] = static_cast<float>(small_integer_as_double(totals[i])) / fixed_units;
    }
  }
  for (Index i = 0; high_bits != 0 && i < count; ++i) values[i] = from_fixed(totals[i]);
}

double sum_of_squares(const float* values) {
  std::array<double, square_lanes> sums{};
  for (Index i = 0; i < block_size; i += square_lanes) {
    for (Index lane = 0; lane < square_lanes; ++lane) {
      sums[lane] += static_cast<double>(values[i + lane]) * values[i + lane];
    }
  }
  double total = 0;
  for (const double sum : sums) total += sum;
  return total;
}

HWY_INLINE void update(const AdamWStep step, Index count, const float* HWY_RESTRICT gradient,
                       float* HWY_RESTRICT master, float* HWY_RESTRICT first_moment,
                       float* HWY_RESTRICT second_moment) {
  for (Index i = 0; i < count; ++i) {
    adamw_element(step, gradient[i], master[i], first_moment[i], second_moment[i]);
  }
}

HWY_INLINE void update_and_round(const AdamWStep& step, const Slice& slice) {
  const Index count = slice.count;
  update(step, count, slice.gradient, slice.master, slice.first_moment, slice.second_moment);
  if (slice.compute.empty()) return;
  const float* master = slice.master;
  auto* rounded = static_cast<std::uint16_t*>(slice.compute.data);
  if (slice.compute.dtype == DType::bf16) {
    for (Index i = 0; i < count; ++i) rounded[i] = to_bf16(master[i]);
  } else {
    for (Index i = 0; i < count; ++i) rounded[i] = to_fp16(master[i]);
  }
}

void adamw(const AdamWStep& step, const Slice& slice) { update_and_round(step, slice); }

HWY_INLINE Slice part_of(const Slice& slice, Index first, Index count) {
  return {count,
          slice.gradient + first,
          slice.master + first,
          slice.first_moment + first,
          slice.second_moment + first,
          slice.compute.column_range(first, count)};
}

// The update waits for memory and the hash for multiplications. In short turns, with the operands
// fetched ahead, each runs while the other waits.
std::uint64_t adamw_and_digest(const AdamWStep& step, const Slice& slice, std::uint64_t seed) {
  constexpr Index turn = 16;
  constexpr Index ahead = 128;  // A whole page ahead is 10% slower on Zen 4.
  constexpr Index per_line = 16;
  std::uint64_t sum = 0;
  Index done = 0;
  for (; done + block_size <= slice.count; done += block_size) {
    XXH64_state_t hash;
    XXH64_reset(&hash, seed++);
    for (Index first = done; first < done + block_size; first += turn) {
      for (Index i = first + ahead; i < first + ahead + turn; i += per_line) {
        __builtin_prefetch(slice.gradient + i);
        __builtin_prefetch(slice.master + i);
        __builtin_prefetch(slice.first_moment + i);
        __builtin_prefetch(slice.second_moment + i);
      }
      update_and_round(step, part_of(slice, first, turn));
      XXH64_update(&hash, slice.master + first, turn * sizeof(float));
    }
    sum += XXH64_digest(&hash);
  }
  const Slice rest = part_of(slice, done, slice.count - done);
  update_and_round(step, rest);
  return sum + digest(rest.master, rest.count, seed);
}

}  // namespace
}  // namespace lockstep::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::host {

HWY_EXPORT(round_totals);
HWY_EXPORT(sum_of_squares);
HWY_EXPORT(adamw);
HWY_EXPORT(adamw_and_digest);

void round_totals(const Fixed* totals, Index count, float* values) {
  HWY_DYNAMIC_DISPATCH(round_totals)(totals, count, values);
}

double sum_of_squares(const float* values) { return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values); }

void adamw(const AdamWStep& step, const Slice& slice) { HWY_DYNAMIC_DISPATCH(adamw)(step, slice); }

std::uint64_t digest(const float* values, Index count, std::uint64_t seed) {
  std::uint64_t sum = 0;
  for (Index first = 0; first < count; first += block_size) {
    sum += XXH64(values + first, std::min(block_size, count - first) * sizeof(float), seed++);
  }
  return sum;
}

std::uint64_t adamw_and_digest(const AdamWStep& step, const Slice& slice, std::uint64_t seed) {
  return HWY_DYNAMIC_DISPATCH(adamw_and_digest)(step, slice, seed);
}

}  // namespace lockstep::host
#endif
