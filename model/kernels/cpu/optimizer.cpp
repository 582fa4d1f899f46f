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

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares,
                   float* rounded) {
  for_each_block(space, "block_squares", blocks * block_size, [&](Index first, Index count) {
    std::array<float, block_size> room;
    float* values = rounded == nullptr ? room.data() : rounded + first;
    host::round_totals(gradient + first, count, values);
    squares[first / block_size] = host::sum_of_squares(values);
  });
}

void round_totals(const DeviceLink& /*link*/, const Rounding& of) {
  for (Index block = 0; block < of.blocks; ++block) {
    float* values = of.values + block * block_size;
    host::round_totals(of.totals + block * block_size, block_size, values);
    of.squares[block] = host::sum_of_squares(values);
  }
}

void round_weights(const DeviceLink& /*link*/, const float* masters, Matrix out) {
  host::round_weights(masters, out);
}

void adamw(const ExecSpace& space, const AdamWUpdate& update) {
  for_each_block(space, "adamw", update.count,
                 [&](Index first, Index count) { host::adamw(update.part(first, count)); });
}

void muon_direction(const ExecSpace& space, const DirectionUpdate& update) {
  for_each_block(space, "muon_direction", update.count, [&](Index first, Index count) {
    host::muon_direction(update.part(first, count));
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
  kernels.round_weights = round_weights;
  kernels.adamw = adamw;
  kernels.muon_direction = muon_direction;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::cpu
