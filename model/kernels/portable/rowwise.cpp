// Operations that treat each token on its own: norm, rotation and loss.
#include "model/kernels/portable/portable.hpp"

namespace lockstep::portable {
namespace {

/// Takes an element to (x - mean) * scale.
struct Standard {
  float mean, scale;

  LOCKSTEP_INLINE float operator()(float x) const { return (x - mean) * scale; }
};

LOCKSTEP_INLINE Standard standard_of(const Matrix& x, const Norming& norming) {
  const auto count = static_cast<float>(x.columns);
  float sum = 0;
  for (Index i = 0; norming.centres && i < x.columns; ++i) sum += x.load(0, i);
  const float mean = sum / count;
  float squares = 0;
  for (Index i = 0; i < x.columns; ++i) squares += (x.load(0, i) - mean) * (x.load(0, i) - mean);
  return {mean, 1.0F / sqrtf(squares / count + norming.epsilon)};
}

LOCKSTEP_INLINE float weighted(float x, const Norming& norming, Index i) {
  if (norming.weight.empty()) return x;
  const float weight = norming.weight.load(0, i);
  return x * (norming.adds_one ? 1 + weight : weight);
}

void norm(const ExecSpace& space, Matrix input, const Norming& given, Matrix out) {
  const Norming norming = given;
  for_each_index(
      space, "norm", norming.rows_in(input), KOKKOS_LAMBDA(Index row) {
        const Matrix x = norming.row_of(input, row);
        const Matrix normed = norming.row_of(out, row);
        const Standard standard = standard_of(x, norming);
        for (Index i = 0; i < x.columns; ++i) {
          const float y = weighted(standard(x.load(0, i)), norming, i);
          normed.store(0, i, norming.bias.empty() ? y : y + norming.bias.load(0, i));
        }
      });
}

void norm_backward(const ExecSpace& space, Matrix input, const Norming& given,
                   const NormGradients& given_gradients) {
  const Norming norming = given;
  const NormGradients gradients = given_gradients;
  const Index rows = norming.rows_in(input);
  auto* standards = reinterpret_cast<Standard*>(gradients.scratch);
  for_each_index(
      space, "norm_backward.input", rows, KOKKOS_LAMBDA(Index row) {
        const Matrix x = norming.row_of(input, row);
        const Matrix dy = norming.row_of(gradients.output, row);
        const Standard standard = standards[row] = standard_of(x, norming);
        float sum = 0;
        float dot = 0;
        for (Index i = 0; i < x.columns; ++i) {
          const float direct = weighted(dy.load(0, i), norming, i);
          sum += norming.centres ? direct : 0;
          dot += direct * standard(x.load(0, i));
        }
        for (Index i = 0; i < x.columns; ++i) {
          const float direct = weighted(dy.load(0, i), norming, i);
          const float shared = sum + dot * standard(x.load(0, i));
          float dx = standard.scale * (direct - shared / static_cast<float>(x.columns));
          if (!gradients.addend.empty()) dx += norming.row_of(gradients.addend, row).load(0, i);
          norming.row_of(gradients.input, row).store(0, i, dx);
          if (!gradients.rounded.empty()) norming.row_of(gradients.rounded, row).store(0, i, dx);
        }
      });
  if (gradients.weight.sums == nullptr) return;
  for_each_index(
      space, "norm_backward.weight", norming.width_in(input), KOKKOS_LAMBDA(Index i) {
        float term = 0;
        for (Index row = 0; row < rows; ++row) {
          term += norming.row_of(gradients.output, row).load(0, i) *
                  standards[row](norming.row_of(input, row).load(0, i));
        }
        gradients.weight.sums[i] += checked_term(gradients.weight, term);
      });
}

void rotary_table(const ExecSpace& space, Matrix frequencies, const std::int32_t* row_starts,
                  const std::int32_t* positions, Matrix table) {
  const Index pairs = table.columns / 2;
  for_each_index(
      space, "rotary_table", table.rows * pairs, KOKKOS_LAMBDA(Index index) {
        const Index token = index / pairs;
        const Index pair = index % pairs;
        const Index row = row_of(row_starts, frequencies.rows, token);
        const float angle = static_cast<float>(positions[token]) * frequencies.load(row, pair);
        const float amplitude = frequencies.load(row, pairs);
        table.store(token, pair, cosf(angle) * amplitude);
        table.store(token, pairs + pair, sinf(angle) * amplitude);
      });
}

void rotate(const ExecSpace& space, Matrix table, float direction, Index head_size, Matrix heads) {
  const Index pairs = table.columns / 2;
  const Index per_token = heads.columns / head_size * pairs;
  for_each_index(
      space, "rotate", heads.rows * per_token, KOKKOS_LAMBDA(Index index) {
        const Index token = index / per_token;
        const Index pair = index % pairs;
        const Index column = index % per_token / pairs * head_size + pair;
        const float cosine = table.load(token, pair);
        const float sine = table.load(token, pairs + pair) * direction;
        const float x = heads.load(token, column);
        const float y = heads.load(token, column + pairs);
        heads.store(token, column, x * cosine - y * sine);
        heads.store(token, column + pairs, y * cosine + x * sine);
      });
}

void cross_entropy(const ExecSpace& space, Matrix logits, const Token* targets, float scale,
                   float* losses, Matrix gradient) {
  for_each_index(
      space, "cross_entropy", logits.rows, KOKKOS_LAMBDA(Index row) {
        const auto logit = [&](Index i) { return logits.load(row, i); };
        float highest = logit(0);
        // With fmaxf, GCC 12 for Arm crashes as it vectorises this loop.
        for (Index i = 1; i < logits.columns; ++i) {
          if (logit(i) > highest) highest = logit(i);
        }
        double wide_sum = 0;
        for (Index i = 0; i < logits.columns; ++i) wide_sum += expf(logit(i) - highest);
        const auto sum = static_cast<float>(wide_sum);
        losses[row] = logf(sum) - (logit(targets[row]) - highest);
        if (gradient.empty()) return;
        for (Index i = 0; i < logits.columns; ++i) {
          const float wanted = i == targets[row] ? 1 : 0;
          gradient.store(row, i, (expf(logit(i) - highest) / sum - wanted) * scale);
        }
      });
}

/// The log-probabilities of a row of logits.
struct RowLogSoftmax {
  Matrix logits;
  Index row;
  float highest;
  float log_sum;

  LOCKSTEP_INLINE RowLogSoftmax(const Matrix& all, Index number)
      : logits(all), row(number), highest(all.load(number, 0)) {
    for (Index i = 1; i < logits.columns; ++i) {
      if (logits.load(row, i) > highest) highest = logits.load(row, i);
    }
    double sum = 0;
    for (Index i = 0; i < logits.columns; ++i) sum += expf(logits.load(row, i) - highest);
    log_sum = logf(static_cast<float>(sum));
  }

  LOCKSTEP_INLINE float operator[](Index i) const {
    return logits.load(row, i) - highest - log_sum;
  }
};

void divergence(const ExecSpace& space, const LogitDivergence& given) {
  const LogitDivergence of = given;
  for_each_index(
      space, "divergence", of.student.rows, KOKKOS_LAMBDA(Index row) {
        const RowLogSoftmax student(of.student, row);
        const RowLogSoftmax teacher(of.teacher, row);
        double sum = 0;
        double pulls = 0;
        for (Index i = 0; i < of.student.columns; ++i) {
          const LogitDivergence::Term term = of.term(student[i], teacher[i]);
          sum += term.divergence;
          pulls += term.pull;
        }
        of.divergences[row] = static_cast<float>(sum);
        of.losses[row] = -student[of.targets[row]];
        if (of.gradient.empty()) return;
        const float total = of.total_pull(static_cast<float>(pulls));
        for (Index i = 0; i < of.student.columns; ++i) {
          of.gradient.store(row, i,
                            of.slope(of.term(student[i], teacher[i]), total, of.loss_weight(row),
                                     i == of.targets[row]));
        }
      });
}

}  // namespace

void install_rowwise(Kernels& kernels) {
  kernels.norm = norm;
  kernels.norm_backward = norm_backward;
  kernels.rotary_table = rotary_table;
  kernels.rotate = rotate;
  kernels.cross_entropy = cross_entropy;
  kernels.divergence = divergence;
}

}  // namespace lockstep::portable
