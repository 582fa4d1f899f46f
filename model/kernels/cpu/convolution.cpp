// The causal convolution, in tiles of a strip of tokens and a band of columns.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int taps = Convolution::most_taps;
constexpr Index band = 512;

class ConvolutionTile {
 public:
  /// It also holds the inputs of so many `later` tokens.
  ConvolutionTile(const Convolution& of, Index number, Index later)
      : first(number / ceil_div(of.input.columns, band) * Convolution::strip),
        end(std::min(first + Convolution::strip, of.input.rows)),
        reach(std::min(end + later, of.input.rows)),
        column(number % ceil_div(of.input.columns, band) * band),
        width(std::min(band, of.input.columns - column)),
        of_(of),
        memory_(thread_scratch(band * (2 * (most_tokens + taps) + 1))) {
    for (int lag = 0; lag < taps; ++lag) {
      for (Index i = 0; i < width; ++i) weights(lag)[i] = of.tap(column + i, lag);
    }
    for (Index token = std::max<Index>(first - taps + 1, 0); token < reach; ++token) {
      widen_row(own(of.input), token, input(token));
    }
  }

  const Index first, end, reach;
  const Index column, width;

  static Index count(const Convolution& of) {
    return ceil_div(of.input.rows, Convolution::strip) * ceil_div(of.input.columns, band);
  }

  Matrix own(const Matrix& all) const { return all.column_range(column, width); }
  /// How many tokens, its own included, a token sees.
  int seen(Index token) const { return std::min(of_.positions[token] + 1, taps); }

  float* weights(int lag) const { return memory_ + lag * band; }
  float* weight_sums(int lag) const { return weights(taps + lag); }
  float* buffer() const { return weights(2 * taps); }
  float* input(Index token) const { return buffer() + (taps + token - first) * band; }
  float* slope(Index token) const { return input(token) + most_tokens * band; }

  template <class At>
  HWY_INLINE Vector sum(Index token, At at) const {
    Vector total = splat(0);
    for (int lag = 0; lag < seen(token); ++lag) {
      total = hn::MulAdd(at.load(weights(lag)), at.load(input(token - lag)), total);
    }
    return total;
  }

 private:
  static constexpr Index most_tokens = Convolution::strip + Index{2} * taps;
  const Convolution& of_;
  float* memory_;
};

void convolve(const ExecSpace& space, const Convolution& of, Matrix out) {
  run_tasks(space, "convolve", ConvolutionTile::count(of), [&](Index number) HWY_ATTR {
    const ConvolutionTile tile(of, number, 0);
    for (Index token = tile.first; token < tile.end; ++token) {
      float* y = row_to_write(tile.own(out), token, tile.buffer());
      for_each_vector(tile.width, [&](auto at) HWY_ATTR {
        const Vector sum = tile.sum(token, at);
        at.store(hn::Mul(sum, sigmoid(sum)), y);
      });
      write_row(y, tile.own(out), token);
    }
  });
}

HWY_INLINE void add_products(const float* one, const float* other, Index count, float* sums) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(hn::MulAdd(at.load(one), at.load(other), at.load(sums)), sums);
  });
}

void convolve_backward(const ExecSpace& space, const Convolution& of,
                       const ConvolutionGradients& d) {
  run_tasks(space, "convolve_backward", ConvolutionTile::count(of), [&](Index number) HWY_ATTR {
    const ConvolutionTile tile(of, number, taps - 1);
    for (Index token = tile.first; token < tile.reach; ++token) {
      const float* dy = read_row(tile.own(d.output), token, tile.buffer());
      for_each_vector(tile.width, [&](auto at) HWY_ATTR {
        const Vector sum = tile.sum(token, at);
        const Vector s = sigmoid(sum);
        const Vector slope = hn::MulAdd(hn::Mul(sum, s), hn::Sub(splat(1), s), s);
        at.store(hn::Mul(at.load(dy), slope), tile.slope(token));
      });
    }
    std::fill_n(tile.weight_sums(0), taps * band, 0.0F);
    for (Index token = tile.first; token < tile.end; ++token) {
      std::fill_n(tile.buffer(), tile.width, 0.0F);
      for (int lag = 0; token + lag < tile.reach && lag < tile.seen(token + lag); ++lag) {
        add_products(tile.weights(lag), tile.slope(token + lag), tile.width, tile.buffer());
      }
      write_row(tile.buffer(), tile.own(d.input), token);
      for (int lag = 0; lag < tile.seen(token); ++lag) {
        add_products(tile.slope(token), tile.input(token - lag), tile.width, tile.weight_sums(lag));
      }
    }
    const Index count = of.weight.columns;
    float* sums = d.strips.floats(tile.first / Convolution::strip) + tile.column * count;
    for (int lag = 0; lag < count; ++lag) {
      for (Index i = 0; i < tile.width; ++i)
        sums[(i + 1) * count - 1 - lag] = tile.weight_sums(lag)[i];
    }
  });
}

void install(Kernels& kernels) {
  kernels.convolve = convolve;
  kernels.convolve_backward = convolve_backward;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_convolution(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
