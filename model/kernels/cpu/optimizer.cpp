// The host's passes over the training state, spread over the device's threads.
#include "model/kernels/host/optimizer.hpp"

#include <algorithm>
#include <array>

#include "model/core/tensor_spec.hpp"
#include "model/kernels/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

constexpr Index blocks_per_task = 16;

template <class Body>
void for_each_block(const ExecSpace& space, const char* label, Index count, const Body& body) {
  run_ranges(space, label, count, blocks_per_task * block_size, [&](Index begin, Index end) {
    for (Index first = begin; first < end; first += block_size) {
      body(first, std::min(block_size, end - first));
    }
  });
}

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares) {
  for_each_block(space, "block_squares", blocks * block_size, [&](Index first, Index count) {
    std::array<float, block_size> values;
    host::round_totals(gradient + first, count, values.data());
    squares[first / block_size] = host::sum_of_squares(values.data());
  });
}

void round_totals(const DeviceLink& /*link*/, const Rounding& of) {
  for (Index block = 0; block < of.blocks; ++block) {
    float* values = of.values + block * block_size;
    host::round_totals(of.totals + block * block_size, block_size, values);
    of.squares[block] = host::sum_of_squares(values);
  }
}

void adamw(const ExecSpace& space, const AdamWStep& step, const OptimizerSlice& slice) {
  for_each_block(space, "adamw", slice.count, [&](Index first, Index count) {
    std::array<float, block_size> gradient;
    host::round_totals(slice.gradient + first, count, gradient.data());
    std::fill_n(slice.gradient + first, count, 0);
    host::adamw(step, {count, gradient.data(), slice.master + first, slice.first_moment + first,
                       slice.second_moment + first, slice.compute.column_range(first, count)});
  });
}

void block_hashes(const ExecSpace& space, const float* values, Index count, std::uint64_t seed,
                  std::uint64_t* hashes) {
  for_each_block(space, "block_hashes", count, [&](Index first, Index length) {
    const Index block = first / block_size;
    hashes[block] = host::digest(values + first, length, seed + block);
  });
}

}  // namespace

void install_optimizer(Kernels& kernels) {
  kernels.block_squares = block_squares;
  kernels.round_totals = round_totals;
  kernels.adamw = adamw;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::cpu
