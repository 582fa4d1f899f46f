// Operations that treat each token on its own: norm, rotation, activation and loss.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

LOCKSTEP_INLINE float inverse_rms(const Matrix& input, Index row, float epsilon) {
  float squares = 0;
  for (Index i = 0; i < input.columns; ++i) squares += input.load(row, i) * input.load(row, i);
  return 1.0F / sqrtf(squares / static_cast<float>(input.columns) + epsilon);
}

LOCKSTEP_INLINE float sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }

void rms_norm(const ExecSpace& space, Matrix input, Matrix weight, float epsilon, Matrix out) {
  for_each_index(
      space, "rms_norm", input.rows, KOKKOS_LAMBDA(Index row) {
        const float scale = inverse_rms(input, row, epsilon);
        for (Index i = 0; i < input.columns; ++i) {
          out.store(row, i, input.load(row, i) * scale * weight.load(0, i));
        }
      });
}

void rms_norm_backward(const ExecSpace& space, Matrix input, Matrix weight, float epsilon,
                       Matrix output_gradient, float* scales, Matrix input_gradient,
                       Accumulator weight_gradient) {
  for_each_index(
      space, "rms_norm_backward.input", input.rows, KOKKOS_LAMBDA(Index row) {
        const float scale = scales[row] = inverse_rms(input, row, epsilon);
        float dot = 0;
        for (Index i = 0; i < input.columns; ++i) {
          dot += output_gradient.load(row, i) * weight.load(0, i) * input.load(row, i);
        }
        const float along_input = dot * scale * scale / static_cast<float>(input.columns);
        for (Index i = 0; i < input.columns; ++i) {
          const float direct = output_gradient.load(row, i) * weight.load(0, i);
          input_gradient.floats(row)[i] += scale * (direct - along_input * input.load(row, i));
        }
      });
  for_each_index(
      space, "rms_norm_backward.weight", input.columns, KOKKOS_LAMBDA(Index i) {
        float term = 0;
        for (Index row = 0; row < input.rows; ++row) {
          term += output_gradient.load(row, i) * input.load(row, i) * scales[row];
        }
        weight_gradient.sums[i] += checked_term(weight_gradient, term);
      });
}

void rotary_table(const ExecSpace& space, Matrix frequencies, const std::int32_t* row_starts,
                  float amplitude, Matrix table) {
  const Index pairs = frequencies.columns;
  for_each_index(
      space, "rotary_table", table.rows * pairs, KOKKOS_LAMBDA(Index index) {
        const Index token = index / pairs;
        const Index pair = index % pairs;
        const Index row = row_of(row_starts, frequencies.rows, token);
        const auto position = static_cast<float>(token - row_starts[row]);
        const float angle = position * frequencies.load(row, pair);
        table.store(token, pair, cosf(angle) * amplitude);
        table.store(token, pairs + pair, sinf(angle) * amplitude);
      });
}

void rotate(const ExecSpace& space, Matrix table, float direction, Matrix heads) {
  const Index pairs = table.columns / 2;
  const Index per_token = heads.columns / 2;
  for_each_index(
      space, "rotate", heads.rows * per_token, KOKKOS_LAMBDA(Index index) {
        const Index token = index / per_token;
        const Index pair = index % pairs;
        const Index column = index % per_token / pairs * table.columns + pair;
        const float cosine = table.load(token, pair);
        const float sine = table.load(token, pairs + pair) * direction;
        const float x = heads.load(token, column);
        const float y = heads.load(token, column + pairs);
        heads.store(token, column, x * cosine - y * sine);
        heads.store(token, column + pairs, y * cosine + x * sine);
      });
}

void swiglu(const ExecSpace& space, Matrix gate, Matrix up, Matrix out) {
  for_each_index(
      space, "swiglu", out.rows * out.columns, KOKKOS_LAMBDA(Index index) {
        const Index row = index / out.columns;
        const Index i = index % out.columns;
        const float x = gate.load(row, i);
        out.store(row, i, x * sigmoid(x) * up.load(row, i));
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
        const float s = sigmoid(x);
        const float given = output_gradient.load(row, i);
        gate_gradient.store(row, i, given * up.load(row, i) * s * (1 + x * (1 - s)));
        up_gradient.store(row, i, given * x * s);
      });
}

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  for_each_index(
      space, "cross_entropy", logits.rows, KOKKOS_LAMBDA(Index row) {
        const float* logit = logits.floats(row);
        float highest = logit[0];
        for (Index i = 1; i < logits.columns; ++i) highest = fmaxf(highest, logit[i]);
        double wide_sum = 0;
        for (Index i = 0; i < logits.columns; ++i) wide_sum += expf(logit[i] - highest);
        const auto sum = static_cast<float>(wide_sum);
        losses[row] = logf(sum) - (logit[targets[row]] - highest);
        if (gradient.empty()) return;
        for (Index i = 0; i < logits.columns; ++i) {
          const float wanted = i == targets[row] ? 1 : 0;
          gradient.store(row, i, (expf(logit[i] - highest) / sum - wanted) * scale);
        }
      });
}

}  // namespace

void install_rowwise(Kernels& kernels) {
  kernels.rms_norm = rms_norm;
  kernels.rms_norm_backward = rms_norm_backward;
  kernels.rotary_table = rotary_table;
  kernels.rotate = rotate;
  kernels.swiglu = swiglu;
  kernels.swiglu_backward = swiglu_backward;
  kernels.cross_entropy = cross_entropy;
}

}  // namespace lockstep::portable
