#include "app/job.hpp"

#include <fmt/format.h>

#include <numeric>

#include "app/console.hpp"
#include "parallel/affinity.hpp"

namespace lockstep {
namespace {

Layout read_layout(const Communicator& world, const Options& options) {
  const int processors = share_of_processors(world);
  return world.make_together([&] { return Layout::read(options, world.size(), processors); });
}

void describe_data(const char* name, const Dataset& data, const Inputs& inputs) {
  const DatasetCounts& counts = data.counts();
  say(fmt::format("{}: {} examples, {} tokens, {} targets; {} rows cut to {} tokens", name,
                  data.rows(), counts.tokens, counts.targets, counts.cut_rows,
                  inputs.recipe.seq_len));
  if (counts.rows_without_target > 0) {
    say(fmt::format("warning: {} rows have no target and add nothing; the first is {}",
                    counts.rows_without_target, counts.first_without_target));
  }
  if (counts.longest_row > inputs.model.max_positions) {
    say(fmt::format("warning: rows have up to {} tokens, but max_position_embeddings is {}",
                    counts.longest_row, inputs.model.max_positions));
  }
}

}  // namespace

Job::Job(const Communicator& world, const Options& options, Command command)
    : layout_(read_layout(world, options)),
      inputs_(world.make_together([&] { return Inputs::read(Recipe::read(options, command)); })),
      topology_(Topology::create(world, layout_.placement.shard_size)),
      collectives_(topology_) {
  require_same_on_all_ranks();
  world.together([&] { start_engine(command); });
  engine_->load([&](const TensorSpec& tensor, Index first, std::span<float> values) {
    inputs_.initial_weights(tensor, first, values);
  });
  if (leads()) describe();
}

// Nodes can see different files under one name, and ranks that disagree would hang or drift apart.
void Job::require_same_on_all_ranks() const {
  const Communicator& world = topology_.world;
  const auto& eval_data = inputs_.eval_data;
  world.require_same("the layout", layout_.shared_options());
  world.require_same("the model's config.json", inputs_.config.dump());
  world.require_same("the data", fmt::format("{} {}", inputs_.data.fingerprint(),
                                             eval_data ? eval_data->fingerprint() : 0));
  world.require_same("the recipe", inputs_.recipe.to_yaml());
  world.require_same("the model's set of weights",
                     world.make_together([&] { return inputs_.sample_of_weights(); }));
  world.require_same("the kind of processor", describe_tuned_kernels());
}

void Job::start_engine(Command command) {
  const Recipe& recipe = inputs_.recipe;
  const bool trains = command == Command::train;
  const Index rows =
      trains ? std::min(recipe.global_batch, inputs_.data.rows()) : inputs_.data.rows();
  BatchSize largest = inputs_.data.largest_batch(std::min(recipe.micro_batch, rows));
  if (inputs_.eval_data) {
    const BatchSize other = inputs_.eval_data->largest_batch(recipe.micro_batch);
    largest = {std::max(largest.rows, other.rows), std::max(largest.tokens, other.tokens)};
  }
  // A wave never holds more than a rank's micro-batches of one step.
  Placement placement = layout_.placement;
  placement.wave = std::min(placement.wave, ceil_div(rows, recipe.micro_batch * layout_.ranks));

  device_ = std::make_unique<Device>(layout_.threads);
  engine_ = std::make_unique<Engine>(
      inputs_.model, Compute{device_->space(), tuned_kernels(), recipe.precision}, topology_,
      collectives_, placement, largest, trains ? std::optional(recipe.adamw) : std::nullopt);
}

void Job::describe() const {
  say(fmt::format("model: {} parameters from {}, in {}", inputs_.model.parameter_count(),
                  inputs_.recipe.random_init ? "random values" : inputs_.model_folder.string(),
                  name_of(inputs_.recipe.precision)));
  describe_data("data", inputs_.data, inputs_);
  if (inputs_.eval_data) describe_data("evaluation data", *inputs_.eval_data, inputs_);
  say(fmt::format("layout: {} rank{}, --threads {} {}; kernels: {}", layout_.ranks,
                  layout_.ranks == 1 ? "" : "s", layout_.threads, layout_.shared_options(),
                  describe_tuned_kernels()));
  std::vector<std::string> shares;
  for (const auto& [purpose, bytes] : engine_->bytes_by_purpose()) {
    shares.push_back(fmt::format("{} {} MiB", purpose, ceil_div(bytes, Index{1} << 20)));
  }
  say(fmt::format("memory per rank: {}", fmt::join(shares, ", ")));
}

nlohmann::ordered_json Job::evaluate(const Dataset& data) {
  const Index micro_batch = inputs_.recipe.micro_batch;
  const Index rows_at_once = micro_batch * layout_.ranks * 256;
  double loss = 0;
  for (Index first = 0; first < data.rows(); first += rows_at_once) {
    std::vector<Index> rows(std::min(rows_at_once, data.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    // One running sum in the order of the rows, wherever the rounds happen to be cut.
    for (const double sum : engine_->evaluate(data.micro_batches(rows, micro_batch))) loss += sum;
  }
  if (!std::isfinite(loss))
    throw AgreedError("the evaluation loss is not finite", ExitCode::diverged);
  const Index targets = data.counts().targets;
  return {{"loss", loss / static_cast<double>(targets)},
          {"targets", targets},
          {"examples", data.rows()}};
}

}  // namespace lockstep
