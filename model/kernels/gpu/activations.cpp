// Activation functions, with a thread to a pack.
#include "model/kernels/gpu/gpu.hpp"
#include "model/kernels/gpu/pack.hpp"

namespace lockstep::gpu {
namespace {

/// Its columns are the output's; each reads `step` of the input's.
template <int step>
struct Activate {
  Activation function;
  Matrix input, out, output_gradient, input_gradient;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const bool is_backward = !input_gradient.empty();
    Array<Fetched<width>, step> inputs;
    LOCKSTEP_UNROLL
    for (int part = 0; part < step; ++part) {
      inputs[part] = fetch<width>(input, row, step * column + Index{part} * width);
    }
    const Floats<width> given =
        is_backward ? load<width>(output_gradient, row, column) : Floats<width>{};
    Array<Floats<width>, step> packs;
    const auto at = [&](int i) -> float& { return packs[i / width][i % width]; };
    LOCKSTEP_UNROLL
    for (int part = 0; part < step; ++part) packs[part] = inputs[part].widened(input.dtype);
    Floats<width> y;
    LOCKSTEP_UNROLL
    for (int i = 0; i < width; ++i) {
      const Sloped result = evaluate(function, at(step * i), at(step * i + step - 1));
      y[i] = result.value;
      if constexpr (step == 2) at(2 * i + 1) = given[i] * result.second_slope;
      at(step * i) = given[i] * result.slope;
    }
    if (!out.empty()) store(out, row, column, y);
    if (!is_backward) return;
    LOCKSTEP_UNROLL
    for (int part = 0; part < step; ++part) {
      store(input_gradient, row, step * column + Index{part} * width, packs[part]);
    }
  }
};

void activate_backward(const ExecSpace& space, Activation function, Matrix input, Matrix out,
                       Matrix output_gradient, Matrix input_gradient) {
  const bool packed = has_packs(4, {input, out, output_gradient, input_gradient});
  function.inputs_per_output() == 1
      ? for_each_pack<4>(space, "activate", input.rows, input.columns, packed,
                         Activate<1>{function, input, out, output_gradient, input_gradient})
      : for_each_pack<4>(space, "activate", input.rows, input.columns / 2, packed,
                         Activate<2>{function, input, out, output_gradient, input_gradient});
}

void activate(const ExecSpace& space, Activation function, Matrix input, Matrix out) {
  activate_backward(space, function, input, out, {}, {});
}

LOCKSTEP_INLINE float sigmoid(float x) { return quick_reciprocal(1.0F + quick_exp(-x)); }

struct Swiglu {
  Matrix gate, up, out;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Fetched<width> gates = fetch<width>(gate, row, column);
    Floats<width> y = load<width>(up, row, column);
    const Floats<width> x = gates.widened(gate.dtype);
    for (int i = 0; i < width; ++i) y[i] *= x[i] * sigmoid(x[i]);
    store(out, row, column, y);
  }
};

void swiglu(const ExecSpace& space, Matrix gate, Matrix up, Matrix out) {
  for_each_pack<8>(space, "swiglu", out.rows, out.columns, has_packs(8, {gate, up, out}),
                   Swiglu{gate, up, out});
}

struct SwigluBackward {
  Matrix gate, up, out, output_gradient, gate_gradient, up_gradient;

  template <int width>
  LOCKSTEP_INLINE void run(Index row, Index column) const {
    const Fetched<width> gates = fetch<width>(gate, row, column);
    const Fetched<width> ups = fetch<width>(up, row, column);
    const Floats<width> given = load<width>(output_gradient, row, column);
    const Floats<width> x = gates.widened(gate.dtype);
    Floats<width> y = ups.widened(up.dtype);
    Floats<width> d_gate;
    Floats<width> d_up;
    for (int i = 0; i < width; ++i) {
      const float s = sigmoid(x[i]);
      d_gate[i] = given[i] * y[i] * s * (1 + x[i] * (1 - s));
      d_up[i] = given[i] * x[i] * s;
      y[i] *= x[i] * s;
    }
    store(out, row, column, y);
    store(gate_gradient, row, column, d_gate);
    store(up_gradient, row, column, d_up);
  }
};

void swiglu_backward(const ExecSpace& space, Matrix gate, Matrix up, Matrix out,
                     Matrix output_gradient, Matrix gate_gradient, Matrix up_gradient) {
  const bool packed = has_packs(8, {gate, up, out, output_gradient, gate_gradient, up_gradient});
  for_each_pack<8>(space, "swiglu_backward", gate.rows, gate.columns, packed,
                   SwigluBackward{gate, up, out, output_gradient, gate_gradient, up_gradient});
}

}  // namespace

void install_activations(Kernels& kernels) {
  kernels.activate = activate;
  kernels.activate_backward = activate_backward;
  kernels.swiglu = swiglu;
  kernels.swiglu_backward = swiglu_backward;
}

}  // namespace lockstep::gpu
