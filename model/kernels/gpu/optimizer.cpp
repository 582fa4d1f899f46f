// Passes over the training state, with the bits of host/optimizer.hpp. nvcc must not contract them.
#include "model/core/side_kernel.hpp"
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/team.hpp"
#include "model/kernels/portable/float_hash.hpp"

namespace lockstep::gpu {
namespace {

static_assert(square_lanes == warp);

/// A warp to a block.
struct BlockSquares {
  static constexpr int team_blocks = workers / warp;
  using Shared = Array<double, workers>;

  const Fixed* gradient;
  Index blocks;
  double* squares;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    team.step([&](int worker) {
      const Index block = team.number() * team_blocks + worker / warp;
      if (block >= blocks) return;
      double sum = 0;
      for (Index i = 0; i < block_size; i += warp) {
        const double value = from_fixed(gradient[block * block_size + i + worker % warp]);
        sum += value * value;
      }
      team.shared[worker] = sum;
    });
    team.step([&](int worker) {
      const Index block = team.number() * team_blocks + worker / warp;
      if (block >= blocks || worker % warp != 0) return;
      double total = 0;
      for (int lane = 0; lane < warp; ++lane) total += team.shared[worker + lane];
      squares[block] = total;
    });
  }
};

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares) {
  for_each_team(space, "block_squares", ceil_div(blocks, BlockSquares::team_blocks),
                BlockSquares{gradient, blocks, squares});
}

/// A thread to four neighbouring lanes of a block.
struct RoundLanes {
  static constexpr int width = 4;
  static constexpr Index block_threads = square_lanes / width;
  static constexpr int in_flight = 4;

  Rounding of;

  LOCKSTEP_INLINE void operator()(Index thread) const {
    const Index start = thread / block_threads * block_size + thread % block_threads * width;
    Pack<double, width> sums{};
    for (Index first = start; first < start + block_size; first += in_flight * square_lanes) {
      Array<Pack<Fixed, width>, in_flight> totals;
      LOCKSTEP_UNROLL
      for (int turn = 0; turn < in_flight; ++turn) {
        totals[turn] = pack_at<width>(of.totals + first + turn * square_lanes);
      }
      LOCKSTEP_UNROLL
      for (int turn = 0; turn < in_flight; ++turn) {
        Floats<width> values;
        for (int i = 0; i < width; ++i) {
          values[i] = from_fixed(totals[turn][i]);
          sums[i] += static_cast<double>(values[i]) * values[i];
        }
        pack_at<width>(of.values + first + turn * square_lanes) = values;
      }
    }
    pack_at<width>(of.lane_sums + thread * width) = sums;
  }
};

struct AddLanes {
  Rounding of;

  LOCKSTEP_INLINE void operator()(Index block) const {
    const Pack<double, warp> sums = pack_at<warp>(of.lane_sums + block * square_lanes);
    double total = 0;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < warp; ++lane) total += sums[lane];
    of.squares[block] = total;
  }
};

void round_totals(const DeviceLink& link, const Rounding& of) {
  link.run_kernels([&](CUstream_st* stream) {
    for_each_index_beside(stream, of.blocks * RoundLanes::block_threads, RoundLanes{of});
    for_each_index_beside(stream, of.blocks, AddLanes{of});
  });
}

struct AdamW {
  AdamWStep step;
  OptimizerSlice slice;
  Index first;

  template <int width>
  LOCKSTEP_INLINE void run(Index /*row*/, Index column) const {
    const Index at = first + column;
    const Pack<Fixed, width> totals = pack_at<width>(slice.gradient + at);
    Floats<width> weights = pack_at<width>(slice.master + at);
    Floats<width> first_moments = pack_at<width>(slice.first_moment + at);
    Floats<width> second_moments = pack_at<width>(slice.second_moment + at);
    for (int i = 0; i < width; ++i) {
      adamw_element(step, from_fixed(totals[i]), weights[i], first_moments[i], second_moments[i]);
    }
    pack_at<width>(slice.gradient + at) = Pack<Fixed, width>{};
    pack_at<width>(slice.master + at) = weights;
    pack_at<width>(slice.first_moment + at) = first_moments;
    pack_at<width>(slice.second_moment + at) = second_moments;
    if (!slice.compute.empty()) store(slice.compute, 0, at, weights);
  }
};

void adamw(const ExecSpace& space, const AdamWStep& step, const OptimizerSlice& slice) {
  const bool aligned = is_aligned(slice.gradient, 16) && is_aligned(slice.master, 16) &&
                       is_aligned(slice.first_moment, 16) && is_aligned(slice.second_moment, 16) &&
                       is_aligned(slice.compute.data, 16);
  const Index packed = aligned ? slice.count / 4 * 4 : 0;
  for_each_pack<4>(space, "adamw", 1, packed, AdamW{step, slice, 0});
  for_each_pack<1>(space, "adamw.tail", 1, slice.count - packed, AdamW{step, slice, packed});
}

/// A worker to each lane of a block's hash; together they read whole 32-byte sectors.
struct BlockHashes {
  static constexpr int lanes = portable::FloatHash::lanes;
  static constexpr int team_blocks = workers / lanes;
  using Shared = Array<std::uint64_t, workers>;

  const float* values;
  Index count;
  std::uint64_t seed;
  std::uint64_t* hashes;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& lane = team.shared;
    team.step([&](int worker) {
      const Index block = team.number() * team_blocks + worker / lanes;
      if (block * block_size >= count) return;
      lane[worker] = portable::hash_of_block(values, count, seed, block).lane(worker % lanes);
    });
    team.step([&](int worker) {
      const Index block = team.number() * team_blocks + worker / lanes;
      if (block * block_size >= count || worker % lanes != 0) return;
      hashes[block] =
          portable::hash_of_block(values, count, seed, block)
              .finish(lane[worker], lane[worker + 1], lane[worker + 2], lane[worker + 3]);
    });
  }
};

void block_hashes(const ExecSpace& space, const float* values, Index count, std::uint64_t seed,
                  std::uint64_t* hashes) {
  for_each_team(space, "block_hashes", ceil_div(count, block_size * BlockHashes::team_blocks),
                BlockHashes{values, count, seed, hashes});
}

}  // namespace

void install_optimizer(Kernels& kernels) {
  kernels.block_squares = block_squares;
  kernels.round_totals = round_totals;
  kernels.adamw = adamw;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::gpu
