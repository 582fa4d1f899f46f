// Times both passes of attention as the rule would run them, and with flash attention alone. The
// two together show whether the rule gives cuDNN and Hopper's kernels the right rows.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>

#include "model/core/gpus.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/gpu/gpu.hpp"

namespace lockstep {
namespace {

struct TimedCase {
  const char* name;
  AttentionShape shape;
  std::vector<std::int32_t> lengths;
  bool is_full = false;
  AttentionMask mask = {};
  float dropout = 0;

  /// Of the forward pass: two products over the pairs that the mask shows.
  double operations() const {
    Index pairs = 0;
    for (const Index length : lengths) {
      for (Index query = 0; query < length; ++query) {
        pairs += mask.last_key(query, length) - mask.first_key(query) + 1;
      }
    }
    return 4 * static_cast<double>(pairs * shape.query_width());
  }
};

template <class Pass>
double median_seconds(const ExecSpace& space, const Pass& pass) {
  constexpr int calls = 5;
  std::array<double, 5> seconds{};
  pass();
  for (double& each : seconds) {
    fence(space);
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < calls; ++call) pass();
    fence(space);
    each = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

void time_case(const ExecSpace& space, const TimedCase& timed) {
  const AttentionShape& shape = timed.shape;
  std::vector<std::int32_t> starts{0};
  std::partial_sum(timed.lengths.begin(), timed.lengths.end(), std::back_inserter(starts));
  const BatchSize size{std::ssize(timed.lengths), starts.back(), std::ranges::max(timed.lengths)};

  std::vector<Buffer> buffers;
  const auto bytes = [&](Index count) {
    return buffers.emplace_back(Buffer::on_device("attention", std::max<Index>(count, 1))).data();
  };
  const auto uploaded = [&]<class T>(const std::vector<T>& values) {
    auto* device = reinterpret_cast<T*>(bytes(std::ssize(values) * Index{sizeof(T)}));
    upload(space, values, device);
    return device;
  };
  // Zeros would let the GPU run at a higher clock.
  const auto heads = [&](Index columns) {
    std::vector<std::uint16_t> values(size.tokens * columns);
    const RandomStream stream(buffers.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = to_bf16(static_cast<float>(3 * stream.uniform(i) - 1.5));
    }
    return Matrix::dense(uploaded(values), DType::bf16, size.tokens, columns);
  };
  const auto projected = [&] {
    const Matrix all = heads(shape.whole_width());
    return std::array{all.column_range(0, shape.query_width()),
                      all.column_range(shape.query_width(), shape.key_width()),
                      all.column_range(shape.query_width() + shape.key_width(), shape.key_width())};
  };
  const auto floats = [&](Index rows, Index columns) {
    return Matrix::dense(bytes(4 * rows * columns), DType::fp32, rows, columns);
  };
  std::vector<std::uint64_t> keys(size.tokens);
  std::iota(keys.begin(), keys.end(), 0);
  const Index workspace =
      needs_of(BackEnd::gpu).attention_workspace_bytes(DType::bf16, size, shape, timed.mask);
  const auto given = projected();
  const auto wanted = projected();
  const Attention a{.queries = given[0],
                    .keys = given[1],
                    .values = given[2],
                    .output = heads(shape.query_width()),
                    .log_sums = floats(shape.heads, size.tokens),
                    .head_size = shape.head_size,
                    .rows = size.rows,
                    .row_starts = uploaded(starts),
                    .longest_row = size.longest_row,
                    .workspace = {bytes(workspace), workspace},
                    .mask = timed.mask,
                    .dropout = {timed.dropout > 0 ? uploaded(keys) : nullptr, 0, timed.dropout},
                    .row_starts_on_host = starts.data(),
                    .is_full = timed.is_full};
  const AttentionGradients d{heads(shape.query_width()), wanted[0], wanted[1], wanted[2],
                             floats(size.tokens, shape.heads)};

  const auto report = [&](const char* kernel, const auto& forward, const auto& backward) {
    const double there = median_seconds(space, forward);
    const double back = median_seconds(space, backward);
    fmt::print(
        "figure: attention, {}, {}: forward {:.3f} ms ({:.0f} TFLOP/s), backward {:.3f} ms ({:.0f} "
        "TFLOP/s), measured\n",
        timed.name, kernel, 1e3 * there, timed.operations() / there / 1e12, 1e3 * back,
        2.5 * timed.operations() / back / 1e12);
    std::fflush(stdout);
  };
  const gpu::RowRange all{0, size.rows, 0, size.tokens};
  report(
      "flash", [&] { gpu::flash_attention(space, a, all); },
      [&] { gpu::flash_attention_backward(space, a, d, all); });
  report(
      "by the rule", [&] { gpu::attention(space, a); },
      [&] { gpu::attention_backward(space, a, d); });
}

void time_attention() {
  visible_gpus();  // For its advice, where there is none.
  if (!gpu::attends_on_tensor_cores(DType::bf16)) throw std::runtime_error("it needs sm_80");
  const Device device(1);
  std::vector<std::int32_t> short_rows(96);
  for (std::size_t row = 0; row < short_rows.size(); ++row) {
    short_rows[row] = static_cast<std::int32_t>(60 + RandomStream(1).bits(row) % 220);
  }
  using Rows = std::vector<std::int32_t>;
  const AttentionShape small{14, 2, 64};
  const AttentionShape large{28, 4, 128};
  for (const TimedCase& timed : {TimedCase{"0.5B on 16 rows of 1,024", small, Rows(16, 1024), true},
                                 TimedCase{"7B on 16 rows of 1,024", large, Rows(16, 1024), true},
                                 TimedCase{"0.5B on 96 rows of 60 to 280", small, short_rows},
                                 TimedCase{"7B on rows of 2,100 and 4,000", large, {2100, 4000}},
                                 TimedCase{"7B on a row of 32,768", large, {32'768}, true},
                                 TimedCase{"7B on a row of 16,384 with a window of 4,096",
                                           large,
                                           {16'384},
                                           true,
                                           {.window = 4096}},
                                 TimedCase{"BERT on 32 rows of 512 with dropout",
                                           {12, 12, 64},
                                           Rows(32, 512),
                                           true,
                                           {.is_causal = false},
                                           0.1F}}) {
    time_case(device.space(), timed);
  }
}

}  // namespace
}  // namespace lockstep

int main() {
  try {
    lockstep::time_attention();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "attention_rates: %s\n", error.what());
    return 1;
  }
}
