// Operations that treat each element on its own.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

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

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(splat(1), small));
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

/// The others touch few elements, or belong to models too large for a CPU.
bool is_vectorised(Activation::Kind kind) {
  return kind == Activation::gelu || kind == Activation::gelu_tanh || kind == Activation::relu;
}

void activate_backward(const ExecSpace& space, Activation function, Matrix input, Matrix out,
                       Matrix output_gradient, Matrix input_gradient) {
  const Activation::Kind kind = function.kind;
  if (!is_vectorised(kind)) {
    return portable_kernels().activate_backward(space, function, input, out, output_gradient,
                                                input_gradient);
  }
  for_each_row<3>(space, "activate", input, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* x = read_row(input, row, buffers[0]);
    float* y = out.empty() ? buffers[1] : row_to_write(out, row, buffers[1]);
    float* slopes = buffers[2];
    for_each_vector(input.columns, [&](auto at) HWY_ATTR {
      Vector slope;
      if (kind == Activation::relu) {
        at.store(relu(at.load(x), slope), y);
      } else {
        at.store(kind == Activation::gelu ? gelu(at.load(x), slope) : gelu_tanh(at.load(x), slope),
                 y);
      }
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
  kernels.convert = convert;
  kernels.blend = blend;
  kernels.activate = activate;
  kernels.activate_backward = activate_backward;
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
