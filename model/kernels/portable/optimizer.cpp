// Passes over the training state: norm, update and digest.
#include "model/core/tensor_spec.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

/// XXH64 for whole floats, since the xxHash library cannot run on a device.
class FloatHash {
 public:
  LOCKSTEP_INLINE static std::uint64_t of(const float* values, Index count, std::uint64_t seed) {
    Index done = 0;
    std::uint64_t hash = seed + prime5;
    if (count >= 8) {
      std::uint64_t a = seed + prime1 + prime2;
      std::uint64_t b = seed + prime2;
      std::uint64_t c = seed;
      std::uint64_t d = seed - prime1;
      for (; done + 8 <= count; done += 8) {
        a = absorb(a, pair_at(values + done));
        b = absorb(b, pair_at(values + done + 2));
        c = absorb(c, pair_at(values + done + 4));
        d = absorb(d, pair_at(values + done + 6));
      }
      hash = turn(a, 1) + turn(b, 7) + turn(c, 12) + turn(d, 18);
      hash = merge(merge(merge(merge(hash, a), b), c), d);
    }
    hash += count * sizeof(float);
    for (; done + 2 <= count; done += 2) {
      hash = turn(hash ^ absorb(0, pair_at(values + done)), 27) * prime1 + prime4;
    }
    if (done < count) hash = turn(hash ^ (word_at(values + done) * prime1), 23) * prime2 + prime3;
    hash = (hash ^ (hash >> 33)) * prime2;
    hash = (hash ^ (hash >> 29)) * prime3;
    return hash ^ (hash >> 32);
  }

 private:
  static constexpr std::uint64_t prime1 = 0x9e3779b185ebca87ULL;
  static constexpr std::uint64_t prime2 = 0xc2b2ae3d27d4eb4fULL;
  static constexpr std::uint64_t prime3 = 0x165667b19e3779f9ULL;
  static constexpr std::uint64_t prime4 = 0x85ebca77c2b2ae63ULL;
  static constexpr std::uint64_t prime5 = 0x27d4eb2f165667c5ULL;

  LOCKSTEP_INLINE static std::uint64_t word_at(const float* value) {
    return bits_as<std::uint32_t>(*value);
  }
  LOCKSTEP_INLINE static std::uint64_t pair_at(const float* values) {
    return word_at(values) | (word_at(values + 1) << 32);
  }
  LOCKSTEP_INLINE static std::uint64_t turn(std::uint64_t value, int bits) {
    return (value << bits) | (value >> (64 - bits));
  }
  LOCKSTEP_INLINE static std::uint64_t absorb(std::uint64_t lane, std::uint64_t input) {
    return turn(lane + input * prime2, 31) * prime1;
  }
  LOCKSTEP_INLINE static std::uint64_t merge(std::uint64_t hash, std::uint64_t lane) {
    return (hash ^ absorb(0, lane)) * prime1 + prime4;
  }
};

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares) {
  for_each_index(
      space, "block_squares", blocks, KOKKOS_LAMBDA(Index block) {
        double total = 0;
        for (Index lane = 0; lane < square_lanes; ++lane) {
          double sum = 0;
          for (Index i = lane; i < block_size; i += square_lanes) {
            const double value = from_fixed(gradient[block * block_size + i]);
            sum += value * value;
          }
          total += sum;
        }
        squares[block] = total;
      });
}

void adamw(const ExecSpace& space, const AdamWStep& given_step, const OptimizerSlice& given_slice) {
  const AdamWStep step = given_step;
  const OptimizerSlice slice = given_slice;
  for_each_index(
      space, "adamw", slice.count, KOKKOS_LAMBDA(Index i) {
        adamw_element(step, from_fixed(slice.gradient[i]), slice.master[i], slice.first_moment[i],
                      slice.second_moment[i]);
        slice.gradient[i] = 0;
        if (!slice.compute.empty()) slice.compute.store(0, i, slice.master[i]);
      });
}

void block_hashes(const ExecSpace& space, const float* values, Index count, std::uint64_t seed,
                  std::uint64_t* hashes) {
  for_each_index(
      space, "block_hashes", ceil_div(count, block_size), KOKKOS_LAMBDA(Index block) {
        const Index left = count - block * block_size;
        const Index length = left < block_size ? left : Index{block_size};
        hashes[block] = FloatHash::of(values + block * block_size, length, seed + block);
      });
}

}  // namespace

void install_optimizer(Kernels& kernels) {
  kernels.block_squares = block_squares;
  kernels.adamw = adamw;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::portable
