// Operations that treat each element on its own.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

void fill(const ExecSpace& space, float value, Matrix out) {
  for_each_index(
      space, "fill", out.rows * out.columns,
      KOKKOS_LAMBDA(Index index) { out.store(index / out.columns, index % out.columns, value); });
}

void blend(const ExecSpace& space, const Blend& given, Matrix out) {
  const Blend of = given;
  for_each_index(
      space, "blend", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index i = index % out.columns;
        float y = of.source.load(row, i);
        if (!of.bias.empty()) y += of.bias.load(0, i);
        if (of.dropout.is_on()) y *= of.dropout.mask(row).factor(i);
        y *= of.factor;
        out.store(row, i, of.addend.empty() ? y : y + of.addend.load(row, i));
      });
}

void activate_backward(const ExecSpace& space, Activation function, Matrix input, Matrix out,
                       Matrix output_gradient, Matrix input_gradient) {
  const Index step = function.inputs_per_output();
  const Index columns = input.columns / step;
  for_each_index(
      space, "activate", input.rows * columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / columns;
        const Index i = index % columns;
        const Sloped y =
            evaluate(function, input.load(row, step * i), input.load(row, step * i + step - 1));
        if (!out.empty()) out.store(row, i, y.value);
        if (input_gradient.empty()) return;
        const float given = output_gradient.load(row, i);
        input_gradient.store(row, step * i, given * y.slope);
        if (step == 2) input_gradient.store(row, 2 * i + 1, given * y.second_slope);
      });
}

void activate(const ExecSpace& space, Activation function, Matrix input, Matrix out) {
  activate_backward(space, function, input, out, {}, {});
}

void gate(const ExecSpace& space, const Gating& given, Matrix out) {
  const Gating of = given;
  for_each_index(
      space, "gate", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index i = index % out.columns;
        const float factor =
            evaluate(of.function, of.gate.load(row, of.is_by_row() ? 0 : i), 0).value;
        out.store(row, i, factor * of.input.load(row, i));
      });
}

void gate_backward(const ExecSpace& space, const Gating& given, Matrix out,
                   const GatingGradients& gradients) {
  const Gating of = given;
  const GatingGradients d = gradients;
  const Index gates = of.gate.columns;
  const Index width = d.output.columns / gates;
  for_each_index(
      space, "gate_backward", d.output.rows * gates, KOKKOS_LAMBDA(Index index) {
        const Index row = index / gates;
        const Index own = index % gates;
        const Sloped factor = evaluate(of.function, of.gate.load(row, own), 0);
        float sum = 0;
        for (Index i = own * width; i < (own + 1) * width; ++i) {
          const float x = of.input.load(row, i);
          const float dy = d.output.load(row, i);
          sum += dy * x;
          if (!out.empty()) out.store(row, i, factor.value * x);
          d.input.store(row, i, factor.value * dy);
        }
        d.gate.store(row, own, sum * factor.slope);
      });
}

void swiglu(const ExecSpace& space, Matrix gate, Matrix up, Matrix out) {
  for_each_index(
      space, "swiglu", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index i = index % out.columns;
        const float x = gate.load(row, i);
        out.store(row, i, x * logistic(x) * up.load(row, i));
      });
}

void swiglu_backward(const ExecSpace& space, Matrix gate, Matrix up, Matrix out,
                     Matrix output_gradient, Matrix gate_gradient, Matrix up_gradient) {
  swiglu(space, gate, up, out);
  for_each_index(
      space, "swiglu_backward", gate.rows * gate.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / gate.columns;
        const Index i = index % gate.columns;
        const float x = gate.load(row, i);
        const float s = logistic(x);
        const float given = output_gradient.load(row, i);
        gate_gradient.store(row, i, given * up.load(row, i) * s * (1 + x * (1 - s)));
        up_gradient.store(row, i, given * x * s);
      });
}

}  // namespace

void install_elementwise(Kernels& kernels) {
  kernels.fill = fill;
  kernels.blend = blend;
  kernels.activate = activate;
  kernels.activate_backward = activate_backward;
  kernels.gate = gate;
  kernels.gate_backward = gate_backward;
  kernels.swiglu = swiglu;
  kernels.swiglu_backward = swiglu_backward;
}

}  // namespace lockstep::portable
