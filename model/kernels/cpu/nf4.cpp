// Decodes quantised weights.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/nf4.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr unsigned code_count = 16;
constexpr std::array<float, code_count> code_values = [] {
  std::array<float, code_count> values{};
  for (unsigned code = 0; code < code_count; ++code) values[code] = Nf4Block::value_of(code);
  return values;
}();

template <class Word>
using WeightTable = std::array<Word, code_count>;

HWY_INLINE WeightTable<float> weights_of_run(float scale, DType rounding) {
  WeightTable<float> weights;
  for (unsigned code = 0; code < code_count; ++code) weights[code] = code_values[code] * scale;
  if (rounding == DType::bf16) {
    for (float& weight : weights) weight = from_bf16(to_bf16(weight));
  } else if (rounding == DType::fp16) {
    for (float& weight : weights) weight = from_fp16(to_fp16(weight));
  }
  return weights;
}

/// Each byte of the 16 possible weights is a table that one instruction looks codes up in.
template <class Word>
HWY_INLINE void look_up_run(const WeightTable<Word>& weights, const std::uint8_t* pairs,
                            void* out) {
#if HWY_TARGET == HWY_SCALAR
  for (Index i = 0; i < Nf4Block::run; ++i)
    static_cast<Word*>(out)[i] = weights[i % 2 == 0 ? pairs[i / 2] >> 4U : pairs[i / 2] & 15U];
#else
  const hn::Full128<std::uint8_t> bytes;
  const auto* table = reinterpret_cast<const std::uint8_t*>(weights.data());
  auto first = hn::Zero(bytes);
  auto second = first;
  auto third = first;
  auto fourth = first;
  if constexpr (sizeof(Word) == 2) {
    hn::LoadInterleaved2(bytes, table, first, second);
  } else {
    hn::LoadInterleaved4(bytes, table, first, second, third, fourth);
  }
  auto* to = static_cast<std::uint8_t*>(out);
  const auto store = [&](decltype(first) codes) HWY_ATTR {
    const auto of = [&](decltype(first) plane)
                        HWY_ATTR { return hn::TableLookupBytes(plane, codes); };
    if constexpr (sizeof(Word) == 2) {
      hn::StoreInterleaved2(of(first), of(second), bytes, to);
    } else {
      hn::StoreInterleaved4(of(first), of(second), of(third), of(fourth), bytes, to);
    }
    to += 16 * sizeof(Word);
  };
  for (Index done = 0; done < Nf4Block::run / 2; done += 16) {
    const auto packed = hn::LoadU(bytes, pairs + done);
    const auto high = hn::ShiftRight<4>(packed);
    const auto low = hn::And(packed, hn::Set(bytes, 15));
    store(hn::InterleaveLower(bytes, high, low));
    store(hn::InterleaveUpper(bytes, high, low));
  }
#endif
}

HWY_INLINE void decode_run(const Nf4Decoding& of, Index first) {
  const Nf4Block& block = of.blocks[first / block_size];
  const std::uint8_t* pairs = &block.pairs[first % block_size / 2];
  const WeightTable<float> weights =
      weights_of_run(block.scales[first % block_size / Nf4Block::run], of.rounding);
  const Matrix& out = of.out.matrix;
  if (out.dtype == DType::fp32) return look_up_run(weights, pairs, out.address(0, first));
  WeightTable<std::uint16_t> narrow;
  if (out.dtype == DType::bf16) {
    for (unsigned code = 0; code < code_count; ++code) narrow[code] = to_bf16(weights[code]);
  } else {
    for (unsigned code = 0; code < code_count; ++code) narrow[code] = to_fp16(weights[code]);
  }
  look_up_run(narrow, pairs, out.address(0, first));
}

void decode_nf4(const ExecSpace& space, const Nf4Decoding& of) {
  const Index count = of.out.rows() * of.out.columns();
  run_ranges(space, "decode_nf4", count, 64 * block_size, [&](Index i, Index end) HWY_ATTR {
    for (; !of.out.transposed && i + Nf4Block::run <= end; i += Nf4Block::run) decode_run(of, i);
    for (; i < end; ++i) {
      of.out.matrix.store(0, of.place_of(i), nf4_weight(of.blocks, i, of.rounding));
    }
  });
}

void install_decoding(Kernels& kernels) { kernels.decode_nf4 = decode_nf4; }

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install_decoding);
void install_nf4(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install_decoding)(kernels); }
}  // namespace lockstep::cpu
#endif
