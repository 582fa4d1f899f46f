#include "tests/support/session.hpp"

#include <fmt/core.h>

#include <fstream>
#include <numeric>

#include "app/commands/command_line.hpp"
#include "app/planning/demand.hpp"

namespace lockstep::test {

namespace {

class WaitsWithout : public Waits {
 public:
  explicit WaitsWithout(std::optional<Awaited> skipped) : skipped_(skipped) {}

  void wait(const Event& event, Awaited what) override {
    if (what != skipped_) Waits::wait(event, what);
  }

 private:
  std::optional<Awaited> skipped_;
};

/// Lets two builds be compared over the whole suite; see CONTRIBUTING.md.
void log_digests(const std::vector<Step>& steps) {
  const char* path = std::getenv("LOCKSTEP_DIGEST_LOG");
  if (path == nullptr) return;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string line = fmt::format("{}.{}", test.test_suite_name(), test.name());
  for (const Step& step : steps)
    line += fmt::format(" {:016x}/{:a}/{:a}", step.digest, step.loss, step.gradient_norm);
  std::ofstream(path, std::ios::app) << line + "\n" << std::flush;
}

}  // namespace

Workload workload_of(const Inputs& inputs, std::vector<Index> ranked_tokens) {
  const Recipe& recipe = inputs.recipe;
  // A session also evaluates its training data.
  const BatchSize trained = inputs.data.largest_batch(recipe.training_limit());
  const BatchSize scored =
      inputs.data.largest_batch(recipe.evaluation_limit(*inputs.model.objective));
  Workload work{inputs.model,
                recipe.precision,
                {std::max(trained.rows, scored.rows), std::max(trained.tokens, scored.tokens),
                 trained.longest_row},
                recipe.optimization()};
  work.ranked_tokens = std::move(ranked_tokens);
  work.chunk_tokens = recipe.chunk_tokens;
  Demand demand{work, 1, 0};
  demand.add_post_training(recipe, inputs.frozen, inputs.sampling);
  if (inputs.prompt_set) inputs.prompt_set->settings.widen(demand.work);
  return demand.work;
}

Inputs read_inputs(const Path& model, const Words& options, const Slicing& slicing) {
  // The default precision follows the build, and a test's must not.
  const bool has_precision = std::ranges::any_of(
      options, [](const auto& word) { return word.starts_with("--precision"); });
  const Words precision = has_precision ? Words{} : Words{"--precision=fp32"};
  const Options parsed =
      parse_options(Command::train, Words{"--model", model} + options + precision);
  return Inputs::read(Recipe::read(parsed, Command::train), slicing);
}

Session::Session(const Communicator& ranks, const Inputs& inputs, const Setup& setup)
    : inputs_(inputs),
      topology_(Topology::create(ranks, setup.placement.shard_size, setup.placement.expert_ranks,
                                 setup.placement.row_ranks)),
      collectives_(setup.collectives(topology_)),
      waits_(std::make_unique<WaitsWithout>(setup.skipped_wait)),
      engine_(workload_of(inputs, setup.ranked_tokens), setup.placement,
              {space(), *setup.kernels, topology_, *collectives_, *waits_, 3, offload_folder(),
               setup.budgets}) {
  engine_.load(setup.weights ? setup.weights : std::bind_front(&Inputs::initial_weights, &inputs),
               std::bind_front(&Inputs::quantized_weights, &inputs));
  for (const FrozenInput& frozen : inputs.frozen) {
    const Inputs* source = frozen.source ? frozen.source.get() : &inputs;
    engine_.load(frozen.work.role, std::bind_front(&Inputs::initial_weights, source),
                 std::bind_front(&Inputs::quantized_weights, source));
  }
}

std::vector<Step> Session::train(Index first, Index last, Saver* saver,
                                 std::optional<LossScale> loss_scale) {
  const Recipe& recipe = inputs_.recipe;
  const DataOrder order = inputs_.data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  Stepper stepper(topology_.world, inputs_, engine_,
                  {first - 1, engine_.updates(), order.position_after(first - 1), loss_scale});
  std::vector<Step> results;
  for (Index step = first; step <= last; ++step) {
    const auto take_digest = [&] {
      if (!results.empty()) results.back().digest = engine_.digest();
    };
    results.push_back({stepper.take_step(take_digest, [] {})});
    if (saver != nullptr && step == first) saver->start(stepper.progress());
    if (!engine_.updates_in_background() || step == last) take_digest();
  }
  if (saver != nullptr) saver->expect_digest(first, results.front().digest);
  if (world().rank() == 0) log_digests(results);
  return results;
}

std::vector<MicroBatch> Session::all_batches() const {
  std::vector<Index> rows(inputs_.data.rows());
  std::iota(rows.begin(), rows.end(), 0);
  return inputs_.data.micro_batches(rows,
                                    inputs_.recipe.evaluation_limit(*inputs_.model.objective));
}

std::vector<double> Session::losses() {
  std::vector<double> means;
  for (const MicroBatch& batch : all_batches()) {
    Tally tally;
    engine_.evaluate({&batch, 1}, tally);
    means.push_back(tally.value("loss"));
  }
  return means;
}

Tally Session::evaluation() {
  Tally tally;
  engine_.evaluate(all_batches(), tally);
  return tally;
}

Tensors Session::weights() {
  Tensors tensors;
  engine_.save([&](const TensorSpec& tensor, Index first, std::span<const float> values) {
    std::vector<float>& saved = tensors[tensor.name];
    EXPECT_EQ(first, std::ssize(saved));
    saved.insert(saved.end(), values.begin(), values.end());
  });
  return tensors;
}

}  // namespace lockstep::test
