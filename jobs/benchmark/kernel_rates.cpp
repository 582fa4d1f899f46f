// Measures what bounds a step on this CPU, and what the integer sums cost.
// Usage: kernel_rates CONFIG THREADS TOKENS, where TOKENS are those of a micro-batch
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "io/text/json.hpp"
#include "model/core/random.hpp"
#include "model/core/team.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/cpu/onednn.hpp"
#include "model/model.hpp"
#include "offload/timeline.hpp"
#include "parallel/planning/peak_rate.hpp"

namespace lockstep {
namespace {

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return seconds_since(start);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// A limit is the best that was seen: a disturbance only ever slows a round.
double least_seconds(int rounds, const std::function<void()>& action) {
  std::vector<double> seconds(rounds);
  for (double& one : seconds) one = seconds_of(action);
  return std::ranges::min(seconds);
}

/// By tensor, with tokens spread evenly over experts.
std::vector<double> shares_of_tokens(const Model& model) {
  std::vector<double> shares(model.tensors.size(), 1);
  for (const auto& layer : model.layers) {
    for (const GroupId group : layer->groups()) {
      for (const TensorId tensor : model.groups[group]) shares[tensor] = layer->share_of_tokens();
    }
  }
  return shares;
}

class Bench {
 public:
  explicit Bench(int threads) : threads_(threads), device_(threads) {}

  double product_flops() {
    constexpr Index size = 1680;  // Rows a round number of bytes apart share cache sets.
    const Matrix a = noise(size, size);
    const Matrix b = noise(size, size);
    const Matrix out = noise(size, size);
    const auto multiply = [&] {
      kernels_.matmul(device_.space(), plain(a), transposed(b), {}, out);
    };
    return 2.0 * size * size * size / least_seconds(61, multiply);
  }

  /// Read and written together, in a copy far larger than any cache.
  double memory_bytes_per_second() {
    const Index share = (Index{512} << 20) / threads_;
    const std::byte* from = zeros<std::byte>(share * threads_);
    auto* to = zeros<std::byte>(share * threads_);
    Team team(threads_);
    const auto copy = [&](Index i) { memcpy(to + i * share, from + i * share, share); };
    return 2.0 * static_cast<double>(share * threads_) /
           least_seconds(7, [&] { team.run(threads_, copy); });
  }

  /// What a micro-batch's weight gradients take as integers, beyond the same products added to fp32
  /// sums. The two take turns on each matrix, and every sum comes from memory, as in a step. The
  /// head's matrix gets a term from each tile of targets.
  double integer_sums_seconds(const Model& model, Index tokens) {
    std::vector<TensorSpec> weights;
    std::vector<Index> tokens_seen;
    const std::vector<double> shares = shares_of_tokens(model);
    for (std::size_t id = 0; id < shares.size(); ++id) {
      if (model.tensors[id].shape.size() != 2) continue;
      weights.push_back(model.tensors[id]);
      tokens_seen.push_back(
          std::max(Index{1}, static_cast<Index>(shares[id] * static_cast<double>(tokens))));
    }
    const Index vocabulary = std::ranges::max(weights, {}, &TensorSpec::rows).rows();
    const Index tiles = ceil_div(tokens, needs_of(BackEnd::cpu).tile_targets);
    const Matrix dy = noise(tokens, vocabulary);
    const Matrix x = noise(tokens, std::ranges::max(weights, {}, &TensorSpec::columns).columns());
    auto* integers = zeros<Fixed>(model.parameter_count());
    auto* floats = zeros<float>(model.parameter_count());
    auto* rejected = zeros<std::int32_t>(1);

    std::vector<std::vector<double>> extras(weights.size());
    for (std::size_t round = 0; round < 5; ++round) {
      Index offset = 0;
      for (std::size_t i = 0; i < weights.size(); offset += weights[i++].elements()) {
        const Index terms = weights[i].rows() == vocabulary ? tiles : 1;
        const Matrix left =
            Matrix::dense(dy.data, dy.dtype, tokens_seen[i] / terms, weights[i].rows());
        const Matrix right = Matrix::dense(x.data, x.dtype, left.rows, weights[i].columns());
        const Matrix sums =
            Matrix::dense(floats + offset, DType::fp32, left.columns, right.columns);
        const auto as_integers = [&] {
          kernels_.add_weight_gradient(device_.space(), left, right,
                                       {integers + offset, term_limit(5), rejected});
        };
        const auto as_floats = [&] {
          kernels_.matmul(device_.space(), transposed(left), plain(right), sums, sums);
        };
        // The second of the two finds the factors in cache.
        const bool integers_first = (round + i) % 2 == 0;
        const double first = integers_first ? seconds_of(as_integers) : seconds_of(as_floats);
        const double second = integers_first ? seconds_of(as_floats) : seconds_of(as_integers);
        extras[i].push_back(static_cast<double>(terms) *
                            (integers_first ? first - second : second - first));
      }
    }
    if (*rejected != 0) throw std::logic_error("a term was too large");
    double total = 0;
    for (const std::vector<double>& of_matrix : extras) total += median_of(of_matrix);
    return total;
  }

 private:
  template <class T>
  T* zeros(Index count) {
    const Index bytes = count * Index{sizeof(T)};
    std::byte* data = buffers_.emplace_back(Buffer::on_device("benchmark", bytes)).data();
    memset(data, 0, bytes);
    return reinterpret_cast<T*>(data);
  }

  Matrix noise(Index rows, Index columns) {
    auto* values = zeros<float>(rows * columns);
    const RandomStream stream(buffers_.size());
    for (Index i = 0; i < rows * columns; ++i) {
      values[i] = 0.1F * static_cast<float>(stream.uniform(i) - 0.5);
    }
    return Matrix::dense(values, DType::fp32, rows, columns);
  }

  int threads_;
  Device device_;
  const Kernels& kernels_ = tuned_kernels();
  std::vector<Buffer> buffers_;
};

void print_rates(const Path& config, int threads, Index tokens) {
  if (threads < 1 || tokens < 1) throw std::invalid_argument("expected positive numbers");
  const Model model = build_model(read_json_object(config));
  double peak = 0;
  for (int round = 0; round < 500; ++round) peak = std::max(peak, cpu_peak_flops(threads));
  Bench bench(threads);
  const Json rates{{"peak_flops", peak},
                   {"gemm_flops", bench.product_flops()},
                   {"memory_bytes_per_second", bench.memory_bytes_per_second()},
                   {"integer_sums_seconds", bench.integer_sums_seconds(model, tokens)},
                   {"has_bf16_instructions", !cpu::bf16_instructions().empty()}};
  fmt::print("{}\n", rates.dump());
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc != 4) throw std::invalid_argument("expected CONFIG THREADS TOKENS");
    lockstep::print_rates(argv[1], std::stoi(argv[2]), std::stoll(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kernel_rates: %s\n", error.what());
    return 1;
  }
}
