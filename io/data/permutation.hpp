#pragma once

#include <bit>

#include "model/core/random.hpp"

namespace lockstep {

/// A shuffle of 0 to `size - 1` that takes no memory: a Feistel network on the next power of four,
/// applied until the result is in range.
class Permutation {
 public:
  Permutation(Index size, RandomStream stream)
      : size_(size), half_bits_(static_cast<int>(std::bit_width(size_) + 1) / 2), stream_(stream) {}

  Index operator()(Index position) const {
    constexpr std::uint64_t rounds = 8;
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    auto value = static_cast<std::uint64_t>(position);
    do {
      for (std::uint64_t round = 0; round < rounds; ++round) {
        const std::uint64_t low = value & mask;
        value =
            low << half_bits_ | ((value >> half_bits_ ^ stream_.bits(low * rounds + round)) & mask);
      }
    } while (value >= size_);
    return static_cast<Index>(value);
  }

 private:
  std::uint64_t size_;
  int half_bits_;
  RandomStream stream_;
};

}  // namespace lockstep
