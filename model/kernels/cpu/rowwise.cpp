// Operations that treat each token on its own: norm, rotation and loss.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/cpu/rowwise.cpp"
#include <hwy/foreach_target.h>

#include "model/kernels/cpu/rows-inl.hpp"
#include "model/kernels/softmax.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE float mean_of(const float* x, Index count) {
  Vector sum = splat(0);
  for_each_vector(count, [&](auto at) HWY_ATTR { sum = hn::Add(sum, at.load(x)); });
  return sum_of(sum) / static_cast<float>(count);
}

/// A row of the input, less its mean if the norm centres it.
struct Centred {
  const float* values;
  float mean = 0;
  float scale;

  HWY_INLINE Centred(const Matrix& row, const Norming& norming, float* buffer)
      : values(read_row(row, 0, buffer)) {
    const Index count = row.columns;
    if (norming.centres) {
      mean = mean_of(values, count);
      for (Index i = 0; i < count; ++i) buffer[i] = values[i] - mean;
      values = buffer;
    }
    scale =
        1.0F / std::sqrt(dot(values, values, count) / static_cast<float>(count) + norming.epsilon);
  }
};

HWY_INLINE const float* weights_of(const Norming& norming, Index count, float* buffer) {
  if (norming.weight.empty()) {
    std::fill_n(buffer, count, 1.0F);
    return buffer;
  }
  const float* weights = read_row(norming.weight, 0, buffer);
  if (!norming.adds_one) return weights;
  for (Index i = 0; i < count; ++i) buffer[i] = 1 + weights[i];
  return buffer;
}

/// For `for_each_row`.
Matrix shape_of_rows(const Matrix& input, const Norming& norming) {
  return Matrix::dense(nullptr, input.dtype, norming.rows_in(input), norming.width_in(input));
}

void norm(const ExecSpace& space, Matrix input, const Norming& norming, Matrix out) {
  const Matrix shape = shape_of_rows(input, norming);
  const Index width = shape.columns;
  for_each_row<3>(space, "norm", shape, [&](Index row, const auto& buffers) HWY_ATTR {
    const Centred x(norming.row_of(input, row), norming, buffers[0]);
    const float* w = weights_of(norming, width, buffers[1]);
    const Matrix normed = norming.row_of(out, row);
    float* y = row_to_write(normed, 0, buffers[2]);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      at.store(hn::Mul(hn::Mul(at.load(x.values), splat(x.scale)), at.load(w)), y);
    });
    if (!norming.bias.empty()) {
      const float* bias = read_row(norming.bias, 0, buffers[1]);
      for (Index i = 0; i < width; ++i) y[i] += bias[i];
    }
    write_row(y, normed, 0);
  });
}

constexpr Index strip = 96;

void add_strip(float* terms, Index begin, Index end, Accumulator target) {
  target.sums += begin;
  add_terms(Matrix::dense(terms, DType::fp32, 1, end - begin), target, 0);
}

void add_norm_weight_gradient(const ExecSpace& space, const Matrix& input, const Norming& norming,
                              const NormGradients& gradients, const float* means,
                              const float* scales) {
  const Index width = norming.width_in(input);
  const auto sum_strip = [&](Index begin, Index end) HWY_ATTR {
    std::array<float, strip> terms{};
    std::array<std::array<float, strip>, 2> buffers;
    for (Index token = 0, row = 0; token < input.rows; ++token) {
      for (Index first = begin; first < input.columns; first += width, ++row) {
        const float* x = read_row(input.column_range(first, end - begin), token, buffers[0].data());
        const float* dy =
            read_row(gradients.output.column_range(first, end - begin), token, buffers[1].data());
        for_each_vector(end - begin, [&](auto at) HWY_ATTR {
          const Vector normed = hn::Mul(hn::Sub(at.load(x), splat(means[row])), splat(scales[row]));
          at.store(hn::MulAdd(at.load(dy), normed, at.load(terms.data())), terms.data());
        });
      }
    }
    add_strip(terms.data(), begin, end, gradients.weight);
  };
  run_ranges(space, "norm_backward.weight", width, strip, sum_strip);
}

void norm_backward(const ExecSpace& space, Matrix input, const Norming& norming,
                   const NormGradients& gradients) {
  const Matrix shape = shape_of_rows(input, norming);
  const Index width = shape.columns;
  float* means = gradients.scratch;
  float* scales = means + shape.rows;
  const auto backward_row = [&](Index row, const auto& buffers) HWY_ATTR {
    const Centred x(norming.row_of(input, row), norming, buffers[0]);
    const float* w = weights_of(norming, width, buffers[1]);
    float* direct = buffers[2];
    const float* dy = read_row(norming.row_of(gradients.output, row), 0, direct);
    const Matrix written = norming.row_of(gradients.input, row);
    float* dx = row_to_write(written, 0, direct);
    const float* addend =
        gradients.addend.empty() ? nullptr : norming.row_of(gradients.addend, row).floats();
    means[row] = x.mean;
    scales[row] = x.scale;
    for_each_vector(width,
                    [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(dy), at.load(w)), direct); });
    const Vector along =
        splat(dot(direct, x.values, width) * x.scale * x.scale / static_cast<float>(width));
    const Vector shift = splat(norming.centres ? mean_of(direct, width) : 0);
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const Vector across =
          hn::NegMulAdd(along, at.load(x.values), hn::Sub(at.load(direct), shift));
      at.store(hn::MulAdd(splat(x.scale), across, addend == nullptr ? splat(0) : at.load(addend)),
               dx);
    });
    write_row(dx, written, 0);
    if (!gradients.rounded.empty()) write_row(dx, norming.row_of(gradients.rounded, row), 0);
  };
  for_each_row<3>(space, "norm_backward.input", shape, backward_row);
  if (gradients.weight.sums == nullptr) return;
  add_norm_weight_gradient(space, input, norming, gradients, means, scales);
}

void add_row_sum(const ExecSpace& space, Matrix rows, float* /*scratch*/, Accumulator bias) {
  run_ranges(space, "add_row_sum", rows.columns, strip, [&](Index begin, Index end) HWY_ATTR {
    const Matrix part = rows.column_range(begin, end - begin);
    std::array<float, strip> terms{};
    std::array<float, strip> buffer;
    for (Index row = 0; row < part.rows; ++row) {
      const float* values = read_row(part, row, buffer.data());
      for (Index i = 0; i < part.columns; ++i) terms[i] += values[i];
    }
    add_strip(terms.data(), begin, end, bias);
  });
}

void rotate(const ExecSpace& space, Matrix table, float direction, Index head_size, Matrix heads) {
  const Index pairs = table.columns / 2;
  for_each_row<1>(space, "rotate", heads, [&](Index row, const auto& buffers) HWY_ATTR {
    const float* angles = table.floats(row);
    float* values = read_row(heads, row, buffers[0]);
    for (float* head = values; head < values + heads.columns; head += head_size) {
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

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  // Only a GPU's heads round their logits.
  if (logits.dtype != DType::fp32) {
    return portable_kernels().cross_entropy(space, logits, targets, scale, losses, gradient);
  }
  constexpr Index run = softmax_run;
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
  kernels.norm = norm;
  kernels.norm_backward = norm_backward;
  kernels.add_row_sum = add_row_sum;
  kernels.rotate = rotate;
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
