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
  float* rounded;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    team.step([&](int worker) {
      const Index block = team.number() * team_blocks + worker / warp;
      if (block >= blocks) return;
      double sum = 0;
      for (Index i = 0; i < block_size; i += warp) {
        const Index at = block * block_size + i + worker % warp;
        const float value = from_fixed(gradient[at]);
        if (rounded != nullptr) rounded[at] = value;
        sum += static_cast<double>(value) * value;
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

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares,
                   float* rounded) {
  for_each_team(space, "block_squares", ceil_div(blocks, BlockSquares::team_blocks),
                BlockSquares{gradient, blocks, squares, rounded});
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

/// For moments in fp32.
struct AdamW {
  AdamWUpdate of;
  Index first;

  template <int width>
  LOCKSTEP_INLINE Floats<width> take_gradient(Index at) const {
    if (of.gradient.sums == nullptr) return pack_at<width>(of.gradient.rounded + at);
    const Pack<Fixed, width> totals = pack_at<width>(of.gradient.sums + at);
    pack_at<width>(of.gradient.sums + at) = Pack<Fixed, width>{};
    Floats<width> gradient;
    for (int i = 0; i < width; ++i) gradient[i] = from_fixed(totals[i]);
    return gradient;
  }

  template <int width>
  LOCKSTEP_INLINE void run(Index /*row*/, Index column) const {
    const Index at = first + column;
    Floats<width> weights = pack_at<width>(of.master + at);
    Floats<width> first_moments = pack_at<width>(of.first_moment.as<float>() + at);
    Floats<width> second_moments = pack_at<width>(of.second_moment.as<float>() + at);
    const Floats<width> gradient = take_gradient<width>(at);
    for (int i = 0; i < width; ++i) {
      adamw_element(of.step, gradient[i], weights[i], first_moments[i], second_moments[i]);
    }
    pack_at<width>(of.master + at) = weights;
    pack_at<width>(of.first_moment.as<float>() + at) = first_moments;
    pack_at<width>(of.second_moment.as<float>() + at) = second_moments;
    if (!of.compute.empty()) store(of.compute, 0, at, weights);
  }
};

/// A worker to each element of a span, for moments of any type.
template <class Update>
struct SpanUpdate {
  static_assert(span_size == workers);
  static constexpr int moments = Update::moment_count;
  static constexpr int parts = 16;
  struct Shared {
    Array<Array<float, workers>, moments> values;
    Array<Array<float, parts>, moments> largest;
  };

  Update update;

  LOCKSTEP_INLINE void operator()(const Team<Shared>& team) const {
    Shared& shared = team.shared;
    const Index first = team.number() * span_size;
    team.step([&](int worker) {
      Array<float, moments> own{};
      if (first + worker < update.count) {
        LOCKSTEP_UNROLL
        for (int m = 0; m < moments; ++m) own[m] = update.moment(m).load(first + worker);
        update(first + worker, &own[0]);
      }
      for (int m = 0; m < moments; ++m) shared.values[m][worker] = own[m];
    });
    team.step([&](int worker) {
      if (worker >= moments * parts) return;
      float largest = 0;
      for (int i = worker % parts; i < workers; i += parts)
        largest = fmaxf(largest, fabsf(shared.values[worker / parts][i]));
      shared.largest[worker / parts][worker % parts] = largest;
    });
    team.step([&](int worker) {
      if (first + worker >= update.count) return;
      LOCKSTEP_UNROLL
      for (int m = 0; m < moments; ++m) {
        float largest = 0;
        for (int part = 0; part < parts; ++part) largest = fmaxf(largest, shared.largest[m][part]);
        update.moment(m).store(first + worker, shared.values[m][worker], largest);
      }
    });
  }
};

void adamw(const ExecSpace& space, const AdamWUpdate& of) {
  if (of.first_moment.type != MomentType::fp32) {
    return for_each_team(space, "adamw.narrow", ceil_div(of.count, span_size),
                         SpanUpdate<AdamWUpdate>{of});
  }
  const bool aligned = is_aligned(of.gradient.sums, 16) && is_aligned(of.gradient.rounded, 16) &&
                       is_aligned(of.master, 16) && is_aligned(of.first_moment.values, 16) &&
                       is_aligned(of.second_moment.values, 16) && is_aligned(of.compute.data, 16);
  const Index packed = aligned ? of.count / 4 * 4 : 0;
  for_each_pack<4>(space, "adamw", 1, packed, AdamW{of, 0});
  for_each_pack<1>(space, "adamw.tail", 1, of.count - packed, AdamW{of, packed});
}

void muon_direction(const ExecSpace& space, const DirectionUpdate& of) {
  for_each_team(space, "muon_direction", ceil_div(of.count, span_size),
                SpanUpdate<DirectionUpdate>{of});
}

/// A pack's weights share their scale.
struct DecodeNf4 {
  Nf4Decoding of;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Index first = row * of.out.columns() + column;
    const Nf4Block& block = of.blocks[first / block_size];
    Floats<width> weights;
    LOCKSTEP_UNROLL
    for (int i = 0; i < width; ++i) weights[i] = block.at(first % block_size + i, of.rounding);
    store(of.out.matrix, of.out.transposed ? column : row, of.out.transposed ? row : column,
          weights);
  }
};

void decode_nf4(const ExecSpace& space, const Nf4Decoding& of) {
  for_each_pack<8>(space, "decode_nf4", of.out.rows(), of.out.columns(),
                   !of.out.transposed && has_packs(8, {of.out.matrix}), DecodeNf4{of});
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
  kernels.muon_direction = muon_direction;
  kernels.decode_nf4 = decode_nf4;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::gpu
