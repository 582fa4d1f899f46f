// Operations that treat each token on its own: norm, rotation, activation and loss.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/rowwise.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Runs `body(row, buffers)`, with `Buffers` fp32 rows of the thread's own, each as wide as
/// `shape`.
template <std::size_t Buffers, class Body>
void for_each_row(const ExecSpace& space, const char* label, const Matrix& shape,
                  const Body& body) {
  const Index width = round_up(shape.columns, 16);
  const Index grain = ceil_div(16384, width);
  run_ranges(space, label, shape.rows, grain, [&](Index begin, Index end) HWY_ATTR {
    float* memory = thread_scratch(width * Index{Buffers});
    std::array<float*, Buffers> buffers;
    for (std::size_t i = 0; i < Buffers; ++i) buffers[i] = memory + i * width;
    for (Index row = begin; row < end; ++row) body(row, buffers);
  });
}

HWY_INLINE float inverse_rms(const float* x, Index count, float epsilon) {
  return 1.0F / std::sqrt(dot(x, x, count) / static_cast<float>(count) + epsilon);
}

HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(splat(1), small));
}

void rms_norm(const ExecSpace& space, Matrix input, Matrix weight, float epsilon, Matrix out) {
  for_each_row<2>(space, "rms_norm", input, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* x = input.floats(row);
    const float* w = read_row(weight, 0, buffers[0]);
    float* y = row_to_write(out, row, buffers[1]);
    const Vector scale = splat(inverse_rms(x, input.columns, epsilon));
    for_each_vector(input.columns, [&](auto at) HWY_ATTR {
      at.store(hn::Mul(hn::Mul(at.load(x), scale), at.load(w)), y);
    });
    write_row(y, out, row);
  });
}

void add_norm_weight_gradient(const ExecSpace& space, const Matrix& input,
                              const Matrix& output_gradient, const float* scales,
                              const Accumulator& weight) {
  constexpr Index strip = 96;
  const auto sum_strip = [&](Index begin, Index end) HWY_ATTR {
    std::array<float, strip> terms{};
    for (Index row = 0; row < input.rows; ++row) {
      const float* x = input.floats(row) + begin;
      const float* dy = output_gradient.floats(row) + begin;
      for_each_vector(end - begin, [&](auto at) HWY_ATTR {
        const Vector normed = hn::Mul(at.load(x), splat(scales[row]));
        at.store(hn::MulAdd(at.load(dy), normed, at.load(terms.data())), terms.data());
      });
    }
    add_terms(terms.data(), end - begin, weight, begin);
  };
  run_ranges(space, "rms_norm_backward.weight", input.columns, strip, sum_strip);
}

void rms_norm_backward(const ExecSpace& space, Matrix input, Matrix weight, float epsilon,
                       Matrix output_gradient, float* scales, Matrix input_gradient,
                       Accumulator weight_gradient) {
  const Index width = input.columns;
  const auto backward_row = [&](Index row, const auto& buffers) HWY_ATTR {
    const float* x = input.floats(row);
    const float* dy = output_gradient.floats(row);
    const float* w = read_row(weight, 0, buffers[0]);
    float* direct = buffers[1];
    float* dx = input_gradient.floats(row);
    const float scale = scales[row] = inverse_rms(x, width, epsilon);
    for_each_vector(width,
                    [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(dy), at.load(w)), direct); });
    const Vector along = splat(dot(direct, x, width) * scale * scale / static_cast<float>(width));
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector across = hn::NegMulAdd(along, at.load(x), at.load(direct));
      at.store(hn::MulAdd(splat(scale), across, at.load(dx)), dx);
    });
  };
  for_each_row<2>(space, "rms_norm_backward.input", input, backward_row);
  add_norm_weight_gradient(space, input, output_gradient, scales, weight_gradient);
}

void rotate(const ExecSpace& space, Matrix table, float direction, Matrix heads) {
  const Index pairs = table.columns / 2;
  for_each_row<1>(space, "rotate", heads, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* angles = table.floats(row);
    float* values = read_row(heads, row, buffers[0]);
    for (float* head = values; head < values + heads.columns; head += table.columns) {
      for_each_vector(pairs, [&](auto at) HWY_ATTR {
        const Vector cosine = at.load(angles);
        const Vector sine = hn::Mul(at.load(angles + pairs), splat(direction));
        const Vector x = at.load(head);
        const Vector y = at.load(head + pairs);
        at.store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), head);
        at.store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), head + pairs);
      });
    }
    write_row(values, heads, row);
  });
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
  swiglu(space, gate, up, out);
  for_each_row<5>(space, "swiglu_backward", gate, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* g = read_row(gate, row, buffers[0]);
    const float* u = read_row(up, row, buffers[1]);
    const float* dy = read_row(output_gradient, row, buffers[2]);
    float* dg = row_to_write(gate_gradient, row, buffers[3]);
    float* du = row_to_write(up_gradient, row, buffers[4]);
    for_each_vector(gate.columns, [&](auto at) HWY_ATTR {
      const Vector x = at.load(g);
      const Vector s = sigmoid(x);
      const Vector gated = hn::Mul(at.load(dy), s);
      const Vector slope = hn::MulAdd(x, hn::Sub(splat(1), s), splat(1));
      at.store(hn::Mul(hn::Mul(gated, at.load(u)), slope), dg);
      at.store(hn::Mul(gated, x), du);
    });
    write_row(dg, gate_gradient, row);
    write_row(du, up_gradient, row);
  });
}

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  // One running fp32 sum over a whole vocabulary would drop its many small terms.
  constexpr Index run = 1024;
  run_tasks(space, "cross_entropy", logits.rows, [&](Index row) HWY_ATTR {
    float* values = logits.floats(row);
    const float highest = highest_of(values, logits.columns);
    const float target_logit = values[targets[row]] - highest;
    double sum = 0;
    for (Index first = 0; first < logits.columns; first += run) {
      sum += exponentiate(values + first, highest, std::min(run, logits.columns - first));
    }
    losses[row] = static_cast<float>(std::log(sum) - target_logit);
    if (gradient.empty()) return;
    values[targets[row]] = static_cast<float>(values[targets[row]] - sum);
    scale_row(values, static_cast<float>(scale / sum), logits.columns, values);
    write_row(values, gradient, row);
  });
}

void install(Kernels& kernels) {
  kernels.rms_norm = rms_norm;
  kernels.rms_norm_backward = rms_norm_backward;
  kernels.rotate = rotate;
  kernels.swiglu = swiglu;
  kernels.swiglu_backward = swiglu_backward;
  kernels.cross_entropy = cross_entropy;
}

}  // namespace
}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(install);
void install_rowwise(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(install)(kernels); }
}  // namespace lockstep::cpu
#endif
