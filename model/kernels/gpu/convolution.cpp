// The causal convolution. A thread goes along a few neighbouring columns. How many may depend on
// the layout, so the code says which operations are fused and leaves the compiler no choice.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

constexpr int taps = Convolution::most_taps;
/// A thread starts the loads of so many tokens before it uses one.
constexpr int tokens_in_flight = 4;

LOCKSTEP_INLINE float quick_logistic(float x) { return quick_reciprocal(1 + quick_exp(-x)); }

/// A thread's view of its columns: the last inputs, and their weights. The latest comes first.
template <int width>
struct ColumnWindow {
  Array<Floats<width>, taps> weights;
  Array<Floats<width>, taps> inputs{};

  /// The next token to come is `token`.
  LOCKSTEP_INLINE ColumnWindow(const Convolution& of, Index token, Index column) {
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) {
      for (int i = 0; i < width; ++i) weights[lag][i] = of.tap(column + i, lag);
      if (lag + 1 < taps && lag < of.positions[token])
        inputs[lag] = load<width>(of.input, token - 1 - lag, column);
    }
  }

  /// Moves on to a token, and returns its sums.
  LOCKSTEP_INLINE Floats<width> take(const Floats<width>& input, int position) {
    LOCKSTEP_UNROLL
    for (int lag = taps - 1; lag > 0; --lag) {
      for (int i = 0; i < width; ++i) inputs[lag][i] = position == 0 ? 0 : inputs[lag - 1][i];
    }
    inputs[0] = input;
    Floats<width> sums{};
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) {
      for (int i = 0; i < width; ++i) sums[i] = fmaf(weights[lag][i], inputs[lag][i], sums[i]);
    }
    return sums;
  }
};

/// The type is known to the compiler, which then keeps 16-bit packs in half the registers.
template <DType dtype>
LOCKSTEP_INLINE Matrix of_type(Matrix matrix) {
  matrix.dtype = dtype;
  return matrix;
}

/// A few tokens of a thread's columns. Those past the last repeat it.
template <DType dtype, int width>
struct NextTokens {
  Array<Fetched<width>, tokens_in_flight> packs;

  LOCKSTEP_INLINE NextTokens(const Matrix& matrix, int first, Index column) {
    const int last = static_cast<int>(matrix.rows) - 1;
    LOCKSTEP_UNROLL
    for (int on = 0; on < tokens_in_flight; ++on)
      packs[on] =
          fetch<width>(of_type<dtype>(matrix), first + on < last ? first + on : last, column);
  }
  LOCKSTEP_INLINE Floats<width> operator[](int on) const { return packs[on].widened(dtype); }
};

/// A thread takes a run of tokens, and so reads each input little more than once.
template <DType dtype>
struct Convolve {
  static constexpr int tokens = 32;
  static constexpr int widest = dtype == DType::fp32 ? 2 : 4;

  Convolution of;
  Matrix out;

  template <int width>
  LOCKSTEP_INLINE void run(Index run, Index column) const {
    const int first = static_cast<int>(run) * tokens;
    const int end = first + tokens < out.rows ? first + tokens : static_cast<int>(out.rows);
    ColumnWindow<width> window(of, first, column);
    LOCKSTEP_KEEP_LOOP
    for (int next = first; next < end; next += tokens_in_flight) {
      const NextTokens<dtype, width> inputs(of.input, next, column);
      LOCKSTEP_UNROLL
      for (int on = 0; on < tokens_in_flight; ++on) {
        if (next + on >= end) break;
        Floats<width> sums = window.take(inputs[on], of.positions[next + on]);
        for (int i = 0; i < width; ++i) sums[i] *= quick_logistic(sums[i]);
        store(of_type<dtype>(out), next + on, column, sums);
      }
    }
  }
};

/// A thread takes a strip, and the few tokens after it that see the strip's last.
template <DType dtype>
struct ConvolveBackward {
  static constexpr int widest = dtype == DType::fp32 ? 1 : 2;

  Convolution of;
  ConvolutionGradients d;

  template <int width>
  struct Sums {
    Array<Floats<width>, taps> d_weights{};
    Array<Floats<width>, taps> d_inputs{};  ///< Of the tokens in the window.

    LOCKSTEP_INLINE void move_on() {
      LOCKSTEP_UNROLL
      for (int lag = taps - 1; lag > 0; --lag) d_inputs[lag] = d_inputs[lag - 1];
      d_inputs[0] = {};
    }
  };

  template <int width>
  LOCKSTEP_INLINE static void add_token(const Floats<width>& input, const Floats<width>& d_output,
                                        int position, bool is_in_strip, ColumnWindow<width>& window,
                                        Sums<width>& sums) {
    const Floats<width> totals = window.take(input, position);
    LOCKSTEP_UNROLL
    for (int i = 0; i < width; ++i) {
      const float share = quick_logistic(totals[i]);
      const float slope = d_output[i] * share * fmaf(totals[i], fmaf(share, -1, 1), 1);
      LOCKSTEP_UNROLL
      for (int lag = 0; lag < taps; ++lag) {
        float& d_input = sums.d_inputs[lag][i];
        float& d_weight = sums.d_weights[lag][i];
        if (lag <= position) d_input = fmaf(window.weights[lag][i], slope, d_input);
        if (is_in_strip) d_weight = fmaf(window.inputs[lag][i], slope, d_weight);
      }
    }
  }

  template <int width>
  LOCKSTEP_INLINE void run(Index strip, Index column) const {
    constexpr int tokens = Convolution::strip;
    const int rows = static_cast<int>(of.input.rows);
    const int first = static_cast<int>(strip) * tokens;
    const int end = first + tokens < rows ? first + tokens : rows;
    ColumnWindow<width> window(of, first, column);
    Sums<width> sums;
    LOCKSTEP_KEEP_LOOP
    for (int next = first; next < end + taps - 1; next += tokens_in_flight) {
      const NextTokens<dtype, width> inputs(of.input, next, column);
      const NextTokens<dtype, width> d_outputs(d.output, next, column);
      LOCKSTEP_UNROLL
      for (int on = 0; on < tokens_in_flight; ++on) {
        const int token = next + on;
        sums.move_on();
        if (token < rows)
          add_token(inputs[on], d_outputs[on], of.positions[token], token < end, window, sums);
        if (const int done = token - (taps - 1); done >= first && done < end)
          store(of_type<dtype>(d.input), done, column, sums.d_inputs[taps - 1]);
      }
    }
    LOCKSTEP_UNROLL
    for (int lag = 0; lag < taps; ++lag) {
      for (int i = 0; i < width && lag < of.weight.columns; ++i)
        d.strips.floats(strip)[(column + i + 1) * of.weight.columns - 1 - lag] =
            sums.d_weights[lag][i];
    }
  }
};

/// Calls `body` with the type of some matrices as a constant.
template <class Body>
void with_type_of(std::initializer_list<Matrix> matrices, const Body& body) {
  const DType dtype = matrices.begin()->dtype;
  for (const Matrix& matrix : matrices) {
    if (matrix.dtype != dtype) throw std::logic_error("convolve: the matrices differ in type");
  }
  if (dtype == DType::fp32) return body(std::integral_constant<DType, DType::fp32>{});
  if (dtype == DType::bf16) return body(std::integral_constant<DType, DType::bf16>{});
  body(std::integral_constant<DType, DType::fp16>{});
}

/// A thread takes as many columns as the kernel has registers for, if the matrices lie in packs.
template <class Kernel>
void for_each_run(const ExecSpace& space, const char* label, Index runs,
                  std::initializer_list<Matrix> matrices, const Kernel& kernel) {
  const Index columns = matrices.begin()->columns;
  if constexpr (Kernel::widest > 1) {
    if (has_packs(Kernel::widest, matrices))
      return for_each_pack<Kernel::widest>(space, label, runs, columns, kernel);
  }
  for_each_pack<1>(space, label, runs, columns, kernel);
}

}  // namespace

void convolve(const ExecSpace& space, const Convolution& of, Matrix out) {
  with_type_of({of.input, out}, [&](auto type) {
    using Kernel = Convolve<decltype(type)::value>;
    for_each_run(space, "convolve", ceil_div(out.rows, Kernel::tokens), {out, of.input},
                 Kernel{of, out});
  });
}

void convolve_backward(const ExecSpace& space, const Convolution& of,
                       const ConvolutionGradients& d) {
  with_type_of({of.input, d.output, d.input}, [&](auto type) {
    for_each_run(space, "convolve_backward", d.strips.rows, {of.input, d.output, d.input},
                 ConvolveBackward<decltype(type)::value>{of, d});
  });
}

}  // namespace lockstep::gpu
