// Passes over the training state: norm, update and digest.
#include "model/core/side_kernel.hpp"
#include "model/kernels/portable/float_hash.hpp"
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

LOCKSTEP_INLINE double squares_of_block(const Fixed* totals) {
  double total = 0;
  for (Index lane = 0; lane < square_lanes; ++lane) {
    double sum = 0;
    for (Index i = lane; i < block_size; i += square_lanes) {
      const double value = from_fixed(totals[i]);
      sum += value * value;
    }
    total += sum;
  }
  return total;
}

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares) {
  for_each_index(
      space, "block_squares", blocks, KOKKOS_LAMBDA(Index block) {
        squares[block] = squares_of_block(gradient + block * block_size);
      });
}

struct RoundBlock {
  Rounding of;

  LOCKSTEP_INLINE void operator()(Index block) const {
    const Index first = block * block_size;
    for (Index i = first; i < first + block_size; ++i) of.values[i] = from_fixed(of.totals[i]);
    of.squares[block] = squares_of_block(of.totals + first);
  }
};

void round_totals(const DeviceLink& link, const Rounding& of) {
  link.run_kernels(
      [&](CUstream_st* stream) { for_each_index_beside(stream, of.blocks, RoundBlock{of}); });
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
        const FloatHash hash = hash_of_block(values, count, seed, block);
        hashes[block] = hash.finish(hash.lane(0), hash.lane(1), hash.lane(2), hash.lane(3));
      });
}

}  // namespace

void install_optimizer(Kernels& kernels) {
  kernels.block_squares = block_squares;
  kernels.round_totals = round_totals;
  kernels.adamw = adamw;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::portable
