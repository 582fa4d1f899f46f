// Operations that treat each element on its own.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void fill(const ExecSpace& space, float value, Matrix out) {
  for_each_row<1>(space, "fill", out, [&](Index row, const auto& buffers) HWY_ATTR {
    float* y = row_to_write(out, row, buffers[0]);
    std::fill_n(y, out.columns, value);
    write_row(y, out, row);
  });
}

void convert(const ExecSpace& space, Matrix source, Matrix out) {
  run_ranges(space, "convert", out.rows, 16, [&](Index begin, Index end) HWY_ATTR {
    float* buffer = thread_scratch(out.columns);
    for (Index row = begin; row < end; ++row) write_row(read_row(source, row, buffer), out, row);
  });
}

// Its loops are exact per element, so the compiler may vectorise them as it likes.
void blend(const ExecSpace& space, const Blend& of, Matrix out) {
  const Index width = out.columns;
  const float factor = of.factor;
  for_each_row<2>(space, "blend", out, [&](Index row, const auto& buffers) HWY_ATTR {
    float* HWY_RESTRICT y = buffers[0];
    widen_row(of.source, row, y);
    if (!of.bias.empty()) {
      const float* bias = read_row(of.bias, 0, buffers[1]);
      for (Index i = 0; i < width; ++i) y[i] += bias[i];
    }
    if (of.dropout.is_on()) {
      const DropoutMask mask = of.dropout.mask(row);
      for (std::int32_t i = 0; i < width; ++i) y[i] *= mask.factor(i);
    }
    for (Index i = 0; i < width; ++i) y[i] *= factor;
    if (!of.addend.empty()) {
      const float* addend = read_row(of.addend, row, buffers[1]);
      for (Index i = 0; i < width; ++i) y[i] += addend[i];
    }
    write_row(y, out, row);
  });
}

/// Through formula 7.1.26 of Abramowitz and Stegun, whose erf is within 1.5e-7.
HWY_INLINE Vector gelu(Vector x, Vector& slope) {
  const Vector bell = exp_of_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
  const Vector t =
      hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F * inverse_sqrt_two), splat(1)));
  Vector series = splat(1.061405429F);
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::MulAdd(series, t, splat(coefficient));
  }
  const Vector tail = hn::Mul(hn::Mul(series, t), hn::Mul(bell, splat(0.5F)));
  const Vector below = hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
  slope = hn::MulAdd(hn::Mul(x, bell), splat(inverse_sqrt_two_pi), below);
  return hn::Mul(x, below);
}

HWY_INLINE Vector gelu_tanh(Vector x, Vector& slope) {
  const Vector linear = splat(gelu_tanh_linear);
  const Vector cubic = hn::Mul(hn::Mul(x, x), splat(gelu_tanh_linear * gelu_tanh_cubic));
  const Vector s = sigmoid(hn::Mul(x, hn::Add(linear, cubic)));
  const Vector y = hn::Mul(x, s);
  slope = hn::MulAdd(hn::Mul(y, hn::Sub(splat(1), s)), hn::MulAdd(cubic, splat(3), linear), s);
  return y;
}

HWY_INLINE Vector relu(Vector x, Vector& slope) {
  slope = hn::IfThenZeroElse(hn::Le(x, splat(0)), splat(1));
  return hn::IfThenZeroElse(hn::Le(x, splat(0)), x);
}

/// The others touch few elements.
bool is_vectorised(Activation::Kind kind) {
  return kind != Activation::tanh && kind != Activation::clamp;
}

/// For the functions of one input.
HWY_INLINE Vector value_of(const Activation& function, Vector x, Vector& slope) {
  if (function.kind == Activation::gelu) return gelu(x, slope);
  if (function.kind == Activation::gelu_tanh) return gelu_tanh(x, slope);
  if (function.kind == Activation::relu) return relu(x, slope);
  if (function.kind == Activation::soft_cap) return soft_cap(x, function.limit, slope);
  slope = splat(1);
  if (function.kind == Activation::identity) return x;
  const Vector y = sigmoid(x);
  slope = hn::Mul(y, hn::Sub(splat(1), y));
  return y;
}

/// As `clamped`.
HWY_INLINE Vector clamp(Vector x, float lowest, float highest, Vector& slope) {
  const Vector inside = hn::Min(hn::Max(x, splat(lowest)), splat(highest));
  const auto is_cut = hn::And(hn::Ne(inside, x), hn::Lt(hn::Abs(x), splat(INFINITY)));
  slope = hn::IfThenZeroElse(is_cut, splat(1));
  return hn::IfThenElse(is_cut, inside, x);
}

void activate_pairs(const ExecSpace& space, float limit, Matrix input, Matrix out,
                    Matrix output_gradient, Matrix input_gradient) {
  const Index pairs = input.columns / 2;
  for_each_row<4>(space, "activate", input, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* x = read_row(input, row, buffers[0]);
    float* HWY_RESTRICT gates = buffers[1];
    float* HWY_RESTRICT linears = buffers[2];
    float* y = buffers[3];
    for (Index i = 0; i < pairs; ++i) {
      gates[i] = x[2 * i];
      linears[i] = x[2 * i + 1];
    }
    for_each_vector(pairs, [&](auto at) HWY_ATTR {
      Vector gate_slope;
      Vector linear_slope;
      const Vector gate = clamp(at.load(gates), -INFINITY, limit, gate_slope);
      const Vector linear = hn::Add(clamp(at.load(linears), -limit, limit, linear_slope), splat(1));
      const Vector s = sigmoid(hn::Mul(gate, splat(1.702F)));
      const Vector gated = hn::Mul(gate, s);
      const Vector slope = hn::MulAdd(hn::Mul(gated, hn::Sub(splat(1), s)), splat(1.702F), s);
      at.store(hn::Mul(gated, linear), y);
      at.store(hn::Mul(hn::Mul(slope, gate_slope), linear), gates);
      at.store(hn::Mul(gated, linear_slope), linears);
    });
    if (!out.empty()) write_row(y, out, row);
    if (input_gradient.empty()) return;
    const float* dy = read_row(output_gradient, row, buffers[3]);
    float* dx = row_to_write(input_gradient, row, buffers[0]);
    for (Index i = 0; i < pairs; ++i) {
      dx[2 * i] = dy[i] * gates[i];
      dx[2 * i + 1] = dy[i] * linears[i];
    }
    write_row(dx, input_gradient, row);
  });
}

void activate_backward(const ExecSpace& space, Activation function, Matrix input, Matrix out,
                       Matrix output_gradient, Matrix input_gradient) {
  if (!is_vectorised(function.kind)) {
    return portable_kernels().activate_backward(space, function, input, out, output_gradient,
                                                input_gradient);
  }
  if (function.kind == Activation::gegelu) {
    return activate_pairs(space, function.limit, input, out, output_gradient, input_gradient);
  }
  for_each_row<3>(space, "activate", input, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* x = read_row(input, row, buffers[0]);
    float* y = out.empty() ? buffers[1] : row_to_write(out, row, buffers[1]);
    float* slopes = buffers[2];
    for_each_vector(input.columns, [&](auto at) HWY_ATTR {
      Vector slope;
      at.store(value_of(function, at.load(x), slope), y);
      at.store(slope, slopes);
    });
    if (!out.empty()) write_row(y, out, row);
    if (input_gradient.empty()) return;
    const float* dy = read_row(output_gradient, row, buffers[0]);
    for (Index i = 0; i < input.columns; ++i) slopes[i] *= dy[i];
    write_row(slopes, input_gradient, row);
  });
}

void activate(const ExecSpace& space, Activation function, Matrix input, Matrix out) {
  activate_backward(space, function, input, out, {}, {});
}

void gate_backward(const ExecSpace& space, const Gating& of, Matrix out, const GatingGradients& d) {
  const Index width = of.input.columns;
  for_each_row<5>(space, "gate", of.input, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* gates = read_row(of.gate, row, buffers[0]);
    float* factors = buffers[1];
    float* slopes = buffers[2];
    if (of.is_by_row()) {
      const Sloped factor = evaluate(of.function, gates[0], 0);
      std::fill_n(factors, width, factor.value);
      slopes[0] = factor.slope;
    } else {
      for_each_vector(width, [&](auto at) HWY_ATTR {
        Vector slope;
        at.store(value_of(of.function, at.load(gates), slope), factors);
        at.store(slope, slopes);
      });
    }
    const auto write_product = [&](const float* values, const Matrix& to) HWY_ATTR {
      float* product = row_to_write(to, row, buffers[0]);
      for_each_vector(width, [&](auto at) HWY_ATTR {
        at.store(hn::Mul(at.load(factors), at.load(values)), product);
      });
      write_row(product, to, row);
    };
    const float* x = read_row(of.input, row, buffers[3]);
    if (!d.output.empty()) {
      const float* dy = read_row(d.output, row, buffers[4]);
      if (of.is_by_row()) slopes[0] *= dot(dy, x, width);
      for (Index i = 0; !of.is_by_row() && i < width; ++i) slopes[i] *= dy[i] * x[i];
      write_row(slopes, d.gate, row);
      write_product(dy, d.input);
    }
    if (!out.empty()) write_product(x, out);
  });
}

void gate(const ExecSpace& space, const Gating& of, Matrix out) {
  gate_backward(space, of, out, {});
}

void swiglu(const ExecSpace& space, Matrix gate, Matrix up, Matrix out) {
  for_each_row<3>(space, "swiglu", out, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* g = read_row(gate, row, buffers[0]);
    const float* u = read_row(up, row, buffers[1]);
    float* y = row_to_write(out, row, buffers[2]);
    for_each_vector(out.columns, [&](auto at) HWY_ATTR {
      const Vector x = at.load(g);
      at.store(hn::Mul(hn::Mul(x, sigmoid(x)), at.load(u)), y);
    });
    write_row(y, out, row);
  });
}

void swiglu_backward(const ExecSpace& space, Matrix gate, Matrix up, Matrix out,
                     Matrix output_gradient, Matrix gate_gradient, Matrix up_gradient) {
  for_each_row<6>(space, "swiglu_backward", gate, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* g = read_row(gate, row, buffers[0]);
    const float* u = read_row(up, row, buffers[1]);
    const float* dy = read_row(output_gradient, row, buffers[2]);
    float* dg = row_to_write(gate_gradient, row, buffers[3]);
    float* du = row_to_write(up_gradient, row, buffers[4]);
    float* y = row_to_write(out, row, buffers[5]);
    for_each_vector(gate.columns, [&](auto at) HWY_ATTR {
      const Vector x = at.load(g);
      const Vector s = sigmoid(x);
      at.store(hn::Mul(hn::Mul(x, s), at.load(u)), y);
      const Vector gated = hn::Mul(at.load(dy), s);
      const Vector slope = hn::MulAdd(x, hn::Sub(splat(1), s), splat(1));
      at.store(hn::Mul(hn::Mul(gated, at.load(u)), slope), dg);
      at.store(hn::Mul(gated, x), du);
    });
    write_row(y, out, row);
    write_row(dg, gate_gradient, row);
    write_row(du, up_gradient, row);
  });
}

void install(Kernels& kernels) {
  kernels.fill = fill;
  kernels.convert = convert;
  kernels.blend = blend;
  kernels.activate = activate;
  kernels.activate_backward = activate_backward;
  kernels.gate = gate;
  kernels.gate_backward = gate_backward;
  kernels.swiglu = swiglu;
  kernels.swiglu_backward = swiglu_backward;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_elementwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
