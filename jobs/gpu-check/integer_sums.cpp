// Times turning weight gradients into integers and adding them, in the passes that this device's
// default layout makes for a step of 524,288 tokens. The seconds are those of one micro-batch.
// Usage: integer_sums CONFIG [MICRO_BATCH_TOKENS...]
#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "io/text/json.hpp"
#include "model/core/device_link.hpp"
#include "model/core/gpus.hpp"
#include "model/parts/weight_term.hpp"
#include "offload/timeline.hpp"
#include "parallel/engine/adamw_rule.hpp"
#include "parallel/planning/planner.hpp"

namespace lockstep {
namespace {

constexpr Index step_tokens = 524'288;
constexpr Index row_tokens = 1024;
constexpr Index reserve_bytes = Index{1} << 30;

/// The elements of each matrix. The engine has fewer launches, since it joins some.
std::vector<Index> matrices_of(const Model& model, int unit) {
  std::vector<Index> all;
  for (const GroupId group : model.unit(unit).groups()) {
    for (const TensorId id : model.groups[group]) {
      if (model.tensors[id].shape.size() == 2) all.push_back(model.tensors[id].elements());
    }
  }
  return all;
}

/// The passes of one wave. All units use the same memory, which is far more than a cache holds.
class WavePasses {
 public:
  WavePasses(const ExecSpace& space, const Workload& work, const Placement& placement)
      : space_(space), wave_(placement.wave) {
    const TermPasses sharing(work);
    Index unit_bytes = 0;
    Index term_bytes = 0;
    for (int unit = 1; unit < work.model.unit_count(); ++unit) {
      Index bytes = 0;
      for (const Index count : matrices_of(work.model, unit)) bytes += HeldTerms::bytes_of(count);
      unit_bytes = std::max(unit_bytes, bytes);
      term_bytes = std::max(term_bytes, bytes * sharing.lanes_together(unit, placement));
    }
    constexpr unsigned char of_a_small_float = 0x38;
    const Carver terms = filled(term_bytes, of_a_small_float);
    const Carver sums = filled(2 * unit_bytes, 0);
    auto* rejected = filled(page_bytes, 0).array<std::int32_t>(1);

    for (int unit = 1; unit < work.model.unit_count(); ++unit) {
      const Index most = sharing.lanes_together(unit, placement);
      for (Index done = 0; done < wave_; done += most) {
        Carver free_terms = terms;
        Carver free_sums = sums;
        for (const Index count : matrices_of(work.model, unit)) {
          Terms& pass = passes_.emplace_back();
          pass.tensors = {{count, {free_sums.array<Fixed>(count), term_limit(1), rejected}}};
          pass.values.resize(std::min(most, wave_ - done));
          for (const float*& term : pass.values) term = free_terms.array<float>(count);
          bytes_ += count * (4 * std::ssize(pass.values) + 16);
        }
      }
    }
  }

  double bytes_per_micro_batch() const {
    return static_cast<double>(bytes_) / static_cast<double>(wave_);
  }

  double seconds_per_micro_batch() const {
    std::array<double, 7> rounds{};
    for (double& seconds : rounds) {
      fence(space_);
      const auto start = std::chrono::steady_clock::now();
      for (const Terms& pass : passes_) tuned_kernels().add_terms(space_, pass);
      fence(space_);
      seconds = seconds_since(start);
    }
    std::ranges::sort(rounds);
    return rounds[rounds.size() / 2] / static_cast<double>(wave_);
  }

 private:
  Carver filled(Index bytes, unsigned char value) {
    std::byte* data = buffers_.emplace_back(Buffer::on_device("integer sums", bytes)).data();
    fill_bytes(space_, data, bytes, value);
    return {data, bytes};
  }

  const ExecSpace& space_;
  Index wave_;
  std::vector<Buffer> buffers_;
  std::vector<Terms> passes_;
  Index bytes_ = 0;
};

void time_sums(const ExecSpace& space, const Model& model, Index tokens) {
  if (tokens < 1) throw std::invalid_argument("a micro-batch needs at least one token");
  const Workload work{model,
                      DType::bf16,
                      {ceil_div(tokens, row_tokens), tokens, std::min(tokens, row_tokens)},
                      adamw_optimization({})};
  if (work.arithmetic().fuses_weight_term(tokens)) {
    fmt::print("{{\"micro_batch_tokens\": {}, \"is_in_products\": true}}\n", tokens);
    std::fflush(stdout);
    return;
  }
  Resources resources{.has_gpu = !Device::shares_host_memory()};
  if (const std::optional<Index> free = free_device_memory()) {
    resources.budgets[Tier::device] = *free - reserve_bytes;
  }
  const Planner planner(work, ceil_div(step_tokens, tokens), resources);
  const Placement placement = planner.choose({}).placement;
  const StepTime modelled = planner.step_time(placement);

  const double one_by_one = WavePasses(space, work, {}).seconds_per_micro_batch();
  const WavePasses passes(space, work, placement);
  const double seconds = passes.seconds_per_micro_batch();
  fmt::print(
      "{{\"micro_batch_tokens\": {}, \"wave\": {}, \"seconds\": {}, \"seconds_one_by_one\": {}, "
      "\"gigabytes_per_second\": {}, \"modelled_share\": {}}}\n",
      tokens, placement.wave, seconds, one_by_one, passes.bytes_per_micro_batch() / seconds / 1e9,
      modelled[Cost::integer_sums] / modelled.total());
  std::fflush(stdout);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  using namespace lockstep;
  try {
    if (argc < 2) throw std::invalid_argument("expected CONFIG [MICRO_BATCH_TOKENS...]");
    std::vector<std::string> sizes(argv + 2, argv + argc);
    if (sizes.empty()) sizes = {"2048", "16384"};
    visible_gpus();  // For its advice, where there is none.
    const Device device(1);
    const Model model = build_model(read_json_object(argv[1]));
    for (const std::string& size : sizes)
      time_sums(device.space(), model, std::atoll(size.c_str()));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "integer_sums: %s\n", error.what());
    return 1;
  }
}
