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

HWY_INLINE void store_rounded(const float* HWY_RESTRICT masters, DType dtype, Index count,
                              std::uint16_t* HWY_RESTRICT rounded) {
  if (dtype == DType::bf16) {
    for (Index i = 0; i < count; ++i) rounded[i] = to_bf16(masters[i]);
  } else {
    for (Index i = 0; i < count; ++i) rounded[i] = to_fp16(masters[i]);
  }
}

void round_weights(const float* masters, const Matrix& out) {
  store_rounded(masters, out.dtype, out.columns, static_cast<std::uint16_t*>(out.data));
}

/// Up to a block of a gradient in fp32.
const float* take_totals(const Totals& totals, Index count, float* room) {
  if (totals.sums == nullptr) return totals.rounded;
  round_totals(totals.sums, count, room);
  std::fill_n(totals.sums, count, 0);
  return room;
}

template <class Code>
void decode_span(const std::uint8_t* HWY_RESTRICT codes, float scale, Index count,
                 float* HWY_RESTRICT values) {
  static const std::array<float, Code::last + 1> shares = [] {
    std::array<float, Code::last + 1> all{};
    for (int code = 0; code <= Code::last; ++code) all[code] = Code::decode(code);
    return all;
  }();
  for (Index i = 0; i < count; ++i) values[i] = scale * shares[codes[i]];
}

/// Returns the scale.
template <class Code>
float encode_span(const float* HWY_RESTRICT values, Index count, std::uint8_t* HWY_RESTRICT codes) {
  std::int32_t largest = 0;
  for (Index i = 0; i < count; ++i) largest = std::max(largest, magnitude_bits(values[i]));
  const auto scale = bits_as<float>(largest);
  for (Index i = 0; i < count; ++i) codes[i] = Code::encode(values[i], scale);
  return scale;
}

/// Up to a block of a moment in fp32, to be changed and then stored.
class WideMoment {
 public:
  WideMoment(const Moment& moment, Index count) : moment_(moment), count_(count) {
    if (moment.type == MomentType::bf16) {
      const std::uint16_t* narrow = moment.as<std::uint16_t>();
      for (Index i = 0; i < count; ++i) wide_[i] = from_bf16(narrow[i]);
    }
    const auto decode =
        moment.is_signed ? decode_span<DynamicCode<true>> : decode_span<DynamicCode<false>>;
    for (Index first = 0; moment.type == MomentType::int8 && first < count; first += span_size) {
      decode(moment.as<std::uint8_t>() + first, moment.scales[first / span_size],
             std::min(span_size, count - first), &wide_[first]);
    }
  }

  float* values() { return moment_.type == MomentType::fp32 ? moment_.as<float>() : wide_.data(); }

  void store() const {
    if (moment_.type == MomentType::bf16) round_stochastically();
    const auto encode =
        moment_.is_signed ? encode_span<DynamicCode<true>> : encode_span<DynamicCode<false>>;
    for (Index first = 0; moment_.type == MomentType::int8 && first < count_; first += span_size) {
      moment_.scales[first / span_size] = encode(&wide_[first], std::min(span_size, count_ - first),
                                                 moment_.as<std::uint8_t>() + first);
    }
  }

 private:
  void round_stochastically() const {
    constexpr Index each = Moment::roundings_in_a_draw;
    const Index count = count_;
    std::array<std::uint16_t, block_size> noise;
    for (Index draw = 0; draw < ceil_div(count, each); ++draw) {
      const std::uint64_t drawn = moment_.draws.bits(moment_.first / each + draw);
      memcpy(&noise[draw * each], &drawn, sizeof drawn);
    }
    auto* HWY_RESTRICT narrow = moment_.as<std::uint16_t>();
    for (Index i = 0; i < count; ++i) narrow[i] = to_bf16_stochastically(wide_[i], noise[i]);
  }

  const Moment& moment_;
  Index count_;
  std::array<float, block_size> wide_;
};

HWY_INLINE void advance(const AdamWStep step, Index count, const float* HWY_RESTRICT gradient,
                        float* HWY_RESTRICT master, float* HWY_RESTRICT first_moment,
                        float* HWY_RESTRICT second_moment) {
  for (Index i = 0; i < count; ++i) {
    adamw_element(step, gradient[i], master[i], first_moment[i], second_moment[i]);
  }
}

void adamw(const AdamWUpdate& whole) {
  for (Index done = 0; done < whole.count; done += block_size) {
    const AdamWUpdate of = whole.part(done, std::min(block_size, whole.count - done));
    std::array<float, block_size> room;
    WideMoment first(of.first_moment, of.count);
    WideMoment second(of.second_moment, of.count);
    advance(of.step, of.count, take_totals(of.gradient, of.count, room.data()), of.master,
            first.values(), second.values());
    first.store();
    second.store();
    if (!of.compute.empty()) round_weights(of.master, of.compute);
  }
}

void muon_direction(const DirectionUpdate& whole) {
  for (Index done = 0; done < whole.count; done += block_size) {
    const DirectionUpdate of = whole.part(done, std::min(block_size, whole.count - done));
    std::array<float, block_size> room;
    const float* HWY_RESTRICT gradient = take_totals(of.gradient, of.count, room.data());
    WideMoment momentum(of.momentum, of.count);
    float* HWY_RESTRICT means = momentum.values();
    for (Index i = 0; i < of.count; ++i) of.direction[i] = of.advance(gradient[i], means[i]);
    momentum.store();
  }
}

// The update waits for memory and the hash for multiplications. In short turns, with the operands
// fetched ahead, each runs while the other waits.
std::uint64_t update_and_hash_in_turns(const AdamWUpdate& block, std::uint64_t seed) {
  constexpr Index turn = 16;
  constexpr Index ahead = 128;  // A whole page ahead is 10% slower on Zen 4.
  const float* gradient = block.gradient.rounded;
  auto* first_moment = block.first_moment.as<float>();
  auto* second_moment = block.second_moment.as<float>();
  auto* rounded = static_cast<std::uint16_t*>(block.compute.data);
  XXH64_state_t hash;
  XXH64_reset(&hash, seed);
  for (Index i = 0; i < block_size; i += turn) {
    __builtin_prefetch(gradient + i + ahead);
    __builtin_prefetch(block.master + i + ahead);
    __builtin_prefetch(first_moment + i + ahead);
    __builtin_prefetch(second_moment + i + ahead);
    advance(block.step, turn, gradient + i, block.master + i, first_moment + i, second_moment + i);
    if (rounded != nullptr) store_rounded(block.master + i, block.compute.dtype, turn, rounded + i);
    XXH64_update(&hash, block.master + i, turn * sizeof(float));
  }
  return XXH64_digest(&hash);
}

std::uint64_t adamw_and_digest(const AdamWUpdate& whole, std::uint64_t seed) {
  const bool is_plain =
      whole.gradient.sums == nullptr && whole.first_moment.type == MomentType::fp32;
  std::uint64_t sum = 0;
  for (Index done = 0; done < whole.count; done += block_size, ++seed) {
    const AdamWUpdate block = whole.part(done, std::min(block_size, whole.count - done));
    if (is_plain && block.count == block_size) {
      sum += update_and_hash_in_turns(block, seed);
    } else {
      adamw(block);
      sum += digest(block.master, block.count, seed);
    }
  }
  return sum;
}

}  // namespace
}  // namespace lockstep::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::host {

HWY_EXPORT(round_totals);
HWY_EXPORT(sum_of_squares);
HWY_EXPORT(round_weights);
HWY_EXPORT(adamw);
HWY_EXPORT(muon_direction);
HWY_EXPORT(adamw_and_digest);

void round_totals(const Fixed* totals, Index count, float* values) {
  HWY_DYNAMIC_DISPATCH(round_totals)(totals, count, values);
}

double sum_of_squares(const float* values) { return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values); }

void round_weights(const float* masters, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(round_weights)(masters, out);
}

void adamw(const AdamWUpdate& update) { HWY_DYNAMIC_DISPATCH(adamw)(update); }

void muon_direction(const DirectionUpdate& update) { HWY_DYNAMIC_DISPATCH(muon_direction)(update); }

std::uint64_t digest(const float* values, Index count, std::uint64_t seed) {
  std::uint64_t sum = 0;
  for (Index first = 0; first < count; first += block_size) {
    sum += XXH64(values + first, std::min(block_size, count - first) * sizeof(float), seed++);
  }
  return sum;
}

std::uint64_t adamw_and_digest(const AdamWUpdate& update, std::uint64_t seed) {
  return HWY_DYNAMIC_DISPATCH(adamw_and_digest)(update, seed);
}

}  // namespace lockstep::host
#endif
