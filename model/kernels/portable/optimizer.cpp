// Passes over weights and the training state: decoding, norm, update and digest.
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

void block_squares(const ExecSpace& space, const Fixed* gradient, Index blocks, double* squares,
                   float* rounded) {
  for_each_index(
      space, "block_squares", blocks, KOKKOS_LAMBDA(Index block) {
        const Index first = block * block_size;
        squares[block] = squares_of_block(gradient + first);
        for (Index i = first; rounded != nullptr && i < first + block_size; ++i)
          rounded[i] = from_fixed(gradient[i]);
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

struct RoundWeight {
  const float* masters;
  Matrix out;

  LOCKSTEP_INLINE void operator()(Index i) const { out.store(0, i, masters[i]); }
};

void round_weights(const DeviceLink& link, const float* masters, Matrix out) {
  link.run_kernels([&](CUstream_st* stream) {
    for_each_index_beside(stream, out.columns, RoundWeight{masters, out});
  });
}

template <class Update>
struct UpdateSpan {
  static constexpr int moments = Update::moment_count;

  Update update;

  LOCKSTEP_INLINE void operator()(Index span) const {
    const Index first = span * span_size;
    const Index count = update.count - first < span_size ? update.count - first : span_size;
    Kokkos::Array<float, span_size * moments> values;
    Kokkos::Array<float, moments> largest{};
    for (Index i = 0; i < count; ++i) {
      float* own = &values[i * moments];
      for (int m = 0; m < moments; ++m) own[m] = update.moment(m).load(first + i);
      update(first + i, own);
      for (int m = 0; m < moments; ++m) largest[m] = fmaxf(largest[m], fabsf(own[m]));
    }
    for (Index i = 0; i < count; ++i) {
      for (int m = 0; m < moments; ++m)
        update.moment(m).store(first + i, values[i * moments + m], largest[m]);
    }
  }
};

void adamw(const ExecSpace& space, const AdamWUpdate& update) {
  for_each_index(space, "adamw", ceil_div(update.count, span_size),
                 UpdateSpan<AdamWUpdate>{update});
}

void muon_direction(const ExecSpace& space, const DirectionUpdate& update) {
  for_each_index(space, "muon_direction", ceil_div(update.count, span_size),
                 UpdateSpan<DirectionUpdate>{update});
}

void decode_nf4(const ExecSpace& space, const Nf4Decoding& given) {
  const Nf4Decoding of = given;
  for_each_index(
      space, "decode_nf4", of.out.rows() * of.out.columns(), KOKKOS_LAMBDA(Index i) {
        of.out.matrix.store(0, of.place_of(i), nf4_weight(of.blocks, i, of.rounding));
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
  kernels.round_weights = round_weights;
  kernels.adamw = adamw;
  kernels.muon_direction = muon_direction;
  kernels.decode_nf4 = decode_nf4;
  kernels.block_hashes = block_hashes;
}

}  // namespace lockstep::portable
