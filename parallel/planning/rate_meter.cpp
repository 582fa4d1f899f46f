#include "parallel/planning/rate_meter.hpp"

#include <cmath>
#include <random>
#include <thread>

#include "model/core/team.hpp"
#include "model/kernels/host/peak.hpp"
#include "model/staging.hpp"
#include "offload/timeline.hpp"
#include "parallel/engine/adamw_rule.hpp"

namespace lockstep {
namespace {

// Enough to exceed most caches, as a step does.
constexpr Index sampled_parameters = Index{1} << 24;
constexpr Index sampled_updates = Index{1} << 23;
constexpr Index sampled_disk_bytes = Index{1} << 26;
constexpr Index sampled_tokens = 2048;
constexpr Index longest_sampled_row = 4096;

/// The median time of the slowest of `ranks` that each run `action`, since a step waits for that
/// one. Leaves out a first run, and stops early after `enough` seconds.
double median_seconds(double enough, int ranks, const std::function<void()>& action) {
  constexpr std::size_t most_runs = 9;
  action();
  std::vector<double> times;
  for (double total = 0; total < enough && times.size() < most_runs; total += times.back()) {
    const auto start = std::chrono::steady_clock::now();
    action();
    times.push_back(seconds_since(start));
  }
  std::ranges::sort(times);
  const double quantile = std::pow(0.5, 1.0 / ranks);
  return times[std::lround(std::ceil(quantile * static_cast<double>(times.size()))) - 1];
}

std::vector<TensorId> tensors_of_unit(const Model& model, int unit) {
  std::vector<TensorId> all;
  for (const GroupId group : model.unit(unit).groups()) {
    std::ranges::copy(model.groups[group], std::back_inserter(all));
  }
  return all;
}

/// Of the largest block.
Index block_parameters(const Model& model) {
  Index most = 0;
  for (int unit = 1; unit + 1 < model.unit_count(); ++unit) {
    Index count = 0;
    for (const TensorId id : tensors_of_unit(model, unit)) count += model.tensors[id].elements();
    most = std::max(most, count);
  }
  return most;
}

MicroBatch sample_batch(const PassLoad& pass, Index vocabulary) {
  const BatchSize size = pass.size();
  const Index length = std::min(size.longest_row, longest_sampled_row);
  std::vector<Token> ids(length);
  MicroBatch batch;
  for (Index row = 0; row < std::clamp<Index>(sampled_tokens / length, 1, size.rows); ++row) {
    ids.front() = static_cast<Token>(row % vocabulary);  // Equal starts might be computed once.
    batch.add_tokens(ids.data(), length, row);
    batch.first_lengths.push_back(static_cast<std::int32_t>(length));
  }
  batch.dropout_key = 0;
  return batch;
}

/// A model's first blocks and one micro-batch, all zeros.
class BlockSample {
 public:
  BlockSample(const Compute& compute, const Model& model, const MicroBatch& batch, int blocks)
      : compute_(compute),
        model_(model),
        arena_(compute.space, {}, false),
        batch_(Staging(compute, model, batch)
                   .whole(zeros(Staging::bytes(model, batch.size())).carver())),
        weights_(model.tensors.size()),
        gradients_(model.tensors.size()),
        gradient_(residual()),
        inputs_{residual()} {
    auto* rejected = zeros(sizeof(std::int32_t)).elements<std::int32_t>();
    Index scratch_bytes = 0;
    for (int unit = 1; unit <= blocks; ++unit) {
      for (const TensorId id : tensors_of_unit(model, unit)) {
        const TensorSpec& tensor = model.tensors[id];
        weights_[id] = Matrix::dense(zeros(tensor.elements() * size_of(compute.dtype)).data(),
                                     compute.dtype, tensor.rows(), tensor.columns());
        if (tensor.frozen) continue;
        gradients_[id] = {zeros(tensor.elements() * Index{sizeof(Fixed)}).elements<Fixed>(),
                          term_limit(1), rejected};
        trained_elements_ += tensor.elements();
      }
      const MemoryNeed need = model.unit(unit).memory_need(batch.size(), compute.arithmetic());
      saved_.push_back(zeros(need.saved));
      inputs_.push_back(residual());
      scratch_bytes = std::max(scratch_bytes, need.scratch);
    }
    scratch_ = zeros(scratch_bytes);
  }

  void run() const {
    const auto pass = [&](Index block) {
      return Pass{compute_,         batch_, weights_, gradients_, saved_[block].carver(),
                  scratch_.carver()};
    };
    for (Index block = 0; block < std::ssize(saved_); ++block) {
      model_.layers[block + 1]->forward(pass(block), inputs_[block], inputs_[block + 1]);
    }
    for (Index block = std::ssize(saved_) - 1; block >= 0; --block) {
      model_.layers[block + 1]->backward(pass(block), inputs_[block], gradient_);
    }
    fence(compute_.space);
  }

  Index trained_elements() const { return trained_elements_; }

 private:
  Extent zeros(Index bytes) { return arena_.zeros(Tier::device, "a sample", bytes); }
  Matrix residual() {
    const Index tokens = batch_.size.tokens;
    return Matrix::dense(zeros(tokens * model_.hidden * Index{sizeof(float)}).data(), DType::fp32,
                         tokens, model_.hidden);
  }

  Compute compute_;
  const Model& model_;
  Arena arena_;
  DeviceBatch batch_;
  std::vector<Matrix> weights_;
  std::vector<Accumulator> gradients_;
  Matrix gradient_;
  std::vector<Matrix> inputs_;
  std::vector<Extent> saved_;
  Extent scratch_;
  Index trained_elements_ = 0;
};

}  // namespace

RateMeter::RateMeter(const Resources& resources, int processors)
    : node_ranks_(resources.node_ranks()),
      node_cores_(std::min(processors, node_ranks_ * resources.threads)),
      own_cores_(std::max(node_cores_ / node_ranks_, 1)),
      device_(own_cores_) {}

double RateMeter::memory(const Model& model) const {
  const Index share = round_up(
      ceil_div(std::min(model.parameter_count(), sampled_updates), node_cores_), block_size);
  Arena arena(device_.space(), {}, false);
  const auto zeros = [&] {
    return arena.zeros(Tier::device, "a sample", share * node_cores_ * Index{sizeof(float)});
  };
  // The rate is the memory's, so any rule that keeps up with it would do.
  const Optimization yardstick = adamw_optimization({});
  const Extent gradient = zeros();
  const Extent master = zeros();
  const TensorSpec& tensor = model.tensors.front();
  std::vector<Extent> states(yardstick.rule->states_of(tensor).size());
  std::ranges::generate(states, zeros);
  Team team(node_cores_);
  const double seconds = median_seconds(0.2, 1, [&] {
    team.run(node_cores_, [&](Index core) {
      const auto own = [&](const Extent& all) { return all.part(core, node_cores_); };
      UpdateSlice slice{tensor,
                        0,
                        share,
                        {nullptr, own(gradient).elements<float>()},
                        own(master).elements<float>(),
                        {},
                        {}};
      for (const Extent& state : states) slice.states.push_back(own(state).data());
      yardstick.rule->update_on_host({.number = 1}, slice, 0);
    });
  });
  return CostModel::host_update_bytes(static_cast<double>(sizeof(float) * (1 + states.size()))) *
         static_cast<double>(share * node_cores_) / seconds / node_ranks_;
}

bool RateMeter::can_run(const Model& model) {
  // Zeros would send all tokens to the same experts, and a sample has no shared values.
  return block_parameters(model) <= sampled_parameters && !model.routing &&
         model.shared_columns == 0;
}

double RateMeter::compute(const Model& model, DType dtype, const PassLoad& pass,
                          double memory_rate) const {
  const MicroBatch batch = sample_batch(pass, model.vocabulary);
  const int all_blocks = model.unit_count() - 2;
  const auto blocks =
      static_cast<int>(std::clamp<Index>(std::min(sampled_parameters / block_parameters(model),
                                                  sampled_tokens / std::ssize(batch.tokens)),
                                         1, all_blocks));
  const Kernels& kernels = tuned_kernels();
  kernels.prepare(device_.space());
  const BlockSample sample({{dtype, BackEnd::cpu}, device_.space(), kernels}, model, batch, blocks);

  // Processors that share a core or a power budget slow each other.
  std::vector<std::jthread> neighbours;
  for (int core = own_cores_; core < node_cores_; ++core) {
    neighbours.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) host::measure_peak_flops();
    });
  }
  const double ranks_on_a_core = std::max(1.0, static_cast<double>(node_ranks_) / node_cores_);
  const double seconds = ranks_on_a_core * median_seconds(1, node_ranks_, [&] { sample.run(); });
  const double converting =
      CostModel::sum_pass_bytes * static_cast<double>(sample.trained_elements()) / memory_rate;
  double operations = 0;
  for (int block = 0; block < blocks; ++block)
    operations += model.operations.blocks[block].of(batch);
  // Sums that stayed in a cache took less than that.
  return operations / std::max(seconds - converting, seconds / 2);
}

double RateMeter::disk(const std::string& folder) const {
  constexpr Index buffer_bytes = DiskQueue::depth * Mover::piece_bytes;
  Arena arena(device_.space(), {}, false);
  std::deque<Mover> movers;
  std::array<std::vector<Copy>, 2> copies;
  for (std::vector<Copy>& writes : copies) {
    movers.emplace_back(arena, false);
    const Extent buffer = arena.allocate(Tier::host, "a sample", buffer_bytes);
    // Some drives are quicker with zeros.
    std::ranges::generate(buffer.as<std::uint64_t>(), std::mt19937_64());
    for (Index done = 0; done < sampled_disk_bytes; done += buffer_bytes) {
      writes.push_back({buffer, arena.allocate(Tier::disk, "a sample", buffer_bytes)});
    }
  }
  arena.seal(folder);
  movers[0].move(copies[0]);
  for (Copy& copy : copies[0]) std::swap(copy.from, copy.to);

  Team team(2);
  const double seconds = median_seconds(
      0.4, 1, [&] { team.run(2, [&](Index way) { movers[way].move(copies[way]); }); });
  return 2.0 * sampled_disk_bytes / seconds / node_ranks_;
}

}  // namespace lockstep
