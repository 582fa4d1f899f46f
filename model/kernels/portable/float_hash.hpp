#pragma once

#include "model/core/tensor_spec.hpp"

namespace lockstep::portable {

/// XXH64 for whole floats, since the xxHash library cannot run on a device. Its four lanes are
/// independent, so four threads may compute them.
class FloatHash {
 public:
  static constexpr int lanes = 4;

  LOCKSTEP_INLINE FloatHash(const float* values, Index count, std::uint64_t seed)
      : values_(values), count_(count), seed_(seed) {}

  LOCKSTEP_INLINE std::uint64_t lane(int number) const {
    const std::uint64_t start = number == 0 ? prime1 + prime2 : number == 1 ? prime2 : 0;
    std::uint64_t state = seed_ + (number == 3 ? 0 - prime1 : start);
    Index at = Index{2} * number;
    // A GPU starts all loads of a stretch before it waits for the first.
    for (; at + 8 * (stretch - 1) < striped(); at += 8 * stretch) {
      for (Index i = 0; i < stretch; ++i) state = absorb(state, pair_at(at + 8 * i));
    }
    for (; at < striped(); at += 8) state = absorb(state, pair_at(at));
    return state;
  }

  LOCKSTEP_INLINE std::uint64_t finish(std::uint64_t a, std::uint64_t b, std::uint64_t c,
                                       std::uint64_t d) const {
    std::uint64_t hash = seed_ + prime5;
    if (striped() > 0) {
      hash = turn(a, 1) + turn(b, 7) + turn(c, 12) + turn(d, 18);
      hash = merge(merge(merge(merge(hash, a), b), c), d);
    }
    hash += count_ * sizeof(float);
    Index done = striped();
    for (; done + 2 <= count_; done += 2) {
      hash = turn(hash ^ absorb(0, pair_at(done)), 27) * prime1 + prime4;
    }
    if (done < count_) hash = turn(hash ^ (word_at(done) * prime1), 23) * prime2 + prime3;
    hash = (hash ^ (hash >> 33)) * prime2;
    hash = (hash ^ (hash >> 29)) * prime3;
    return hash ^ (hash >> 32);
  }

 private:
  static constexpr Index stretch = 16;
  static constexpr std::uint64_t prime1 = 0x9e3779b185ebca87ULL;
  static constexpr std::uint64_t prime2 = 0xc2b2ae3d27d4eb4fULL;
  static constexpr std::uint64_t prime3 = 0x165667b19e3779f9ULL;
  static constexpr std::uint64_t prime4 = 0x85ebca77c2b2ae63ULL;
  static constexpr std::uint64_t prime5 = 0x27d4eb2f165667c5ULL;

  LOCKSTEP_INLINE Index striped() const { return count_ / 8 * 8; }
  LOCKSTEP_INLINE std::uint64_t word_at(Index at) const {
    return bits_as<std::uint32_t>(values_[at]);
  }
  LOCKSTEP_INLINE std::uint64_t pair_at(Index at) const {
    return word_at(at) | (word_at(at + 1) << 32);
  }
  LOCKSTEP_INLINE static std::uint64_t turn(std::uint64_t value, int bits) {
    return (value << bits) | (value >> (64 - bits));
  }
  LOCKSTEP_INLINE static std::uint64_t absorb(std::uint64_t state, std::uint64_t input) {
    return turn(state + input * prime2, 31) * prime1;
  }
  LOCKSTEP_INLINE static std::uint64_t merge(std::uint64_t hash, std::uint64_t state) {
    return (hash ^ absorb(0, state)) * prime1 + prime4;
  }

  const float* values_;
  Index count_;
  std::uint64_t seed_;
};

/// Of one block of a tensor's run of `count` values.
LOCKSTEP_INLINE FloatHash hash_of_block(const float* values, Index count, std::uint64_t seed,
                                        Index block) {
  const Index left = count - block * block_size;
  return {values + block * block_size, left < block_size ? left : Index{block_size}, seed + block};
}

}  // namespace lockstep::portable
