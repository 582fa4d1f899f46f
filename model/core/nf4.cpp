#include "model/core/nf4.hpp"

#include <algorithm>
#include <array>

#include "model/core/team.hpp"

namespace lockstep {
namespace {

constexpr std::array<float, 15> code_bounds = [] {
  std::array<float, 15> bounds{};
  for (unsigned code = 0; code < bounds.size(); ++code)
    bounds[code] = (Nf4Block::value_of(code) + Nf4Block::value_of(code + 1)) / 2;
  return bounds;
}();

void encode_run(const float* weights, Index count, std::uint8_t* pairs, float& scale) {
  std::array<float, Nf4Block::run> shares{};
  std::copy_n(weights, count, shares.begin());
  std::int32_t largest = 0;
  for (const float weight : shares)
    largest = std::max(largest, bits_as<std::int32_t>(std::abs(weight)));
  scale = bits_as<float>(largest);
  // bitsandbytes divides in a short last run, and multiplies in the others.
  const float divisor = std::max(scale, 1e-38F);
  if (count < Nf4Block::run) {
    for (float& share : shares) share /= divisor;
  } else {
    for (float& share : shares) share *= 1 / divisor;
  }
  std::array<unsigned, Nf4Block::run> codes{};
  for (const float bound : code_bounds) {
    for (std::size_t i = 0; i < codes.size(); ++i) codes[i] += shares[i] > bound ? 1 : 0;
  }
  for (std::size_t i = 0; i < codes.size(); i += 2) pairs[i / 2] = codes[i] << 4U | codes[i + 1];
}

}  // namespace

void encode_nf4(const float* weights, Index count, Nf4Block* blocks) {
  constexpr Index run = Nf4Block::run;

  share_ranges(round_up(count, block_size), 16 * block_size, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += run) {
      Nf4Block& block = blocks[first / block_size];
      const Index start = std::min(first, count);
      encode_run(weights + start, std::min(run, count - start),
                 &block.pairs[first % block_size / 2], block.scales[first % block_size / run]);
    }
  });
}

}  // namespace lockstep
