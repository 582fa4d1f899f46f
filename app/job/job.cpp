#include "app/job/job.hpp"

#include <fmt/format.h>

#include "app/job/answer_judge.hpp"
#include "app/job/input_description.hpp"
#include "app/job/job_ranks.hpp"
#include "app/job/self_test.hpp"
#include "app/terminal/console.hpp"
#include "io/checkpoint/manifest.hpp"
#include "parallel/comm/affinity.hpp"
#include "parallel/comm/watchdog.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

Site survey(const Communicator& world, const Layout& layout) {
  const Communicator node = world.node();
  std::int64_t held_bytes = world.make_together(private_resident_bytes);
  node.sum({&held_bytes, 1});
  return world.make_together([&] { return Site::survey(layout, node.size(), held_bytes); });
}

Inputs read_together(const Communicator& world, const Options& options, Command command,
                     const Slicing& slicing) {
  Recipe recipe = world.make_together([&] { return Recipe::read(options, command); });
  world.require_same("the recipe", recipe.to_yaml());
  const JobRanks ranks(world, world.node());
  recipe.reading_ranks = &ranks;
  std::optional<Inputs> inputs;
  ranks.together([&] {
    const ProgressBar bar("reading the data", 0);
    inputs.emplace(Inputs::read(std::move(recipe), slicing)).recipe.reading_ranks = nullptr;
  });
  return std::move(inputs).value();
}

}  // namespace

Job::Job(const Communicator& world, const Options& options, Command command)
    : world_(world),
      hosts_(world),
      command_(command),
      processors_(share_of_processors(world)),
      layout_(world.make_together(
          [&] { return Layout::read(options, command, world.size(), processors_); })),
      binding_(Binding::choose(world)),
      device_(world.make_together(
          [&] { return std::make_unique<Device>(layout_.threads, binding_.gpu); })),
      site_(survey(world, layout_)),
      inputs_(read_together(world, options, command, layout_.slicing())) {
  return_free_memory();
  require_same_on_all_ranks();
  world.together([&] {
    if (leads()) require_rewardable_records(inputs_);
  });
}

void Job::start() {
  make_plan();
  world_.require_same("the model's set of weights",
                      world_.make_together([&] { return inputs_.sample_of_weights(); }));
  for (const FrozenInput& frozen : inputs_.frozen) {
    if (!frozen.source) continue;
    world_.require_same(fmt::format("the {}", name_of(frozen.work.role)), world_.make_together([&] {
      return frozen.source->config.dump() + frozen.source->sample_of_weights();
    }));
  }
  // First, so that the log names the layout and the GPU even if the self-test hangs.
  describe();
  const std::string passed = start_engine(world_);
  if (!leads()) return;
  say(passed);
  if (const std::string disk = engine_->describe_disk(); !disk.empty()) say("disk: " + disk);
}

bool Job::restart_unless_planned_for(const Progress& origin) {
  const Recipe& recipe = inputs_.recipe;
  const Demand& planned = plan().demand();
  const DataOrder order = inputs_.data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  if (!planned.follows_order ||
      (recipe.steps <= planned.steps && order.position_after(origin.step) == origin.data))
    return false;
  if (leads()) say("the run goes on with other rows than were planned for, so it is planned again");
  may_follow_order_ = false;
  engine_.reset();
  collectives_.reset();
  start();
  return true;
}

std::optional<Communicator> Job::restart_plainly() {
  engine_.reset();
  collectives_.reset();
  plan_.emplace(plainest_plan());
  const bool takes_part = world_.rank() < plan().ranks();
  const Communicator participants = world_.split(takes_part ? 0 : 1, world_.rank());
  world_.on_participants(takes_part, [&] { start_engine(participants); });
  return takes_part ? std::optional(participants) : std::nullopt;
}

// The other ranks wait meanwhile, so a step may take only so many times as long.
RunPlan Job::plainest_plan() const {
  constexpr int most_slowdown = 16;
  const auto plan_for = [&](int ranks, LayoutRequest request) {
    Layout layout = layout_;
    Site site = site_;
    layout.ranks = site.resources.ranks = ranks;
    layout.request = request;
    layout.stress.reset();
    return RunPlan(demand(), layout, site);
  };
  const auto fewest = static_cast<int>(ceil_div(world_.size(), most_slowdown));
  RunPlan plain = plan_for(fewest, {.zero = 0,
                                    .shard_size = 1,
                                    .wave = 1,
                                    .recompute = Recompute::none,
                                    .optimizer = Tier::device,
                                    .weights = Tier::device,
                                    .activations = Tier::device,
                                    .compact_gradients = false,
                                    .compact_weights = false,
                                    .row_ranks = 1});
  if (plain.fits()) return plain;
  for (int ranks = fewest;; ranks = std::min(2 * ranks, world_.size())) {
    RunPlan open = plan_for(ranks, {.wave = 1, .has_disk = layout_.request.has_disk});
    if (open.fits() || ranks == world_.size()) return open;
  }
}

void Job::load_initial_weights() { load(Groups::all); }

void Job::load_frozen_weights() { load(Groups::frozen); }

void Job::load(Groups which) {
  const Model& model = inputs_.model;
  const Index skipped = which == Groups::all ? 0 : count_elements(trained_tensors(model.tensors));
  frozen_checksums_["frozen-weights"] =
      load_from(inputs_, ModelRole::policy, model.parameter_count() - skipped,
                [&](const TensorSource& read, const Nf4Source& read_quantized) {
                  which == Groups::all ? engine_->load(read, read_quantized)
                                       : engine_->load_frozen(read, read_quantized);
                });
  for (const FrozenInput& frozen : inputs_.frozen) {
    const Index elements = frozen.work.borrows_frozen_weights
                               ? count_elements(trained_tensors(model.tensors))
                               : frozen.model->parameter_count();
    frozen_checksums_[fmt::format("{}-weights", frozen.option())] =
        load_from(frozen.source ? *frozen.source : inputs_, frozen.work.role, elements,
                  [&](const TensorSource& read, const Nf4Source& read_quantized) {
                    engine_->load(frozen.work.role, read, read_quantized);
                  });
  }
}

std::uint64_t Job::load_from(const Inputs& source, ModelRole role, Index elements,
                             const Loading& load) {
  const bool is_policys = role == ModelRole::policy;
  ProgressBar bar(is_policys ? "loading weights" : "loading frozen weights",
                  elements / engine_->placement().shard_size);
  std::uint64_t checksum = 0;
  const auto read = [&](const TensorSpec& tensor, Index first, std::span<float> values) {
    source.initial_weights(tensor, first, values);
    const bool is_stored = (source.checkpoint && source.checkpoint->holds(tensor)) ||
                           (source.adapter && source.adapter->holds(tensor) && !is_policys);
    if (tensor.frozen && is_stored) {
      checksum += checksum_of({std::string(master_state)}, tensor, first, std::as_bytes(values));
    }
    bar.advance(std::ssize(values));
  };
  const auto read_quantized = [&](const TensorSpec& tensor, Index first,
                                  std::span<Nf4Block> blocks) {
    source.quantized_weights(tensor, first, blocks);
    for (Index number = 0; source.checkpoint && number < std::ssize(blocks); ++number) {
      checksum += checksum_of({std::string(master_state)}, tensor, first + number * block_size,
                              std::as_bytes(blocks.subspan(number, 1)));
    }
    bar.advance(std::ssize(blocks) * block_size);
  };
  load(read, read_quantized);
  auto sum = static_cast<std::int64_t>(checksum);
  engine_->shard_group().sum({&sum, 1});
  return sum;
}

// Nodes can see different files under one name, and ranks that disagree would hang or drift apart.
void Job::require_same_on_all_ranks() const {
  const auto& eval_data = inputs_.eval_data;
  world_.require_same("the layout", layout_.shared_part());
  world_.require_same("the model's config.json", inputs_.config.dump());
  world_.require_same("the data", fmt::format("{} {}", inputs_.data.fingerprint(),
                                              eval_data ? eval_data->fingerprint() : 0));
  world_.require_same("the prompts", inputs_.prompt_set ? inputs_.prompt_set->fingerprint() : "");
  world_.require_same("the recipe", inputs_.recipe.to_yaml());
  warn(require_one_kind(world_, layout_.allows_mixed_processors));
}

Demand Job::demand() const {
  Demand demand =
      inputs_.recipe.only_generates
          ? Demand::without_rows(inputs_.recipe, inputs_.model, layout_)
          : Demand::of(inputs_.recipe, inputs_.model, command_ == Command::train, layout_,
                       &inputs_.data, inputs_.eval_data ? &*inputs_.eval_data : nullptr,
                       may_follow_order_);
  demand.add_post_training(inputs_.recipe, inputs_.frozen, inputs_.sampling);
  if (inputs_.prompt_set) demand.add_generation(inputs_.prompt_set->settings);
  return demand;
}

void Job::make_plan() {
  const Demand wanted = world_.make_together([&] { return demand(); });
  if (!plan_) site_.count_process(wanted, layout_);
  world_.together([&] { site_.survey_gpu(binding_.gpu_users, !binding_.nccl_obstacle); });
  site_.agree(world_);
  world_.together([&] { plan_.emplace(wanted, layout_, site_).require_fit(); });
  Watchdog::expect_steps_of(Watchdog::Seconds(plan().estimated_step_seconds()));
}

std::string Job::start_engine(const Communicator& participants) {
  const RunPlan& plan = plan_.value();
  const Topology& topology = topology_.emplace(
      Topology::create(participants, plan.placement().shard_size, plan.placement().expert_ranks,
                       plan.placement().row_ranks));
  collectives_ = make_collectives(topology, binding_.nccl_obstacle.has_value());
  const Kernels* kernels = participants.make_together([] { return &tuned_kernels(); });
  const Machine machine{device_->space(),
                        *kernels,
                        topology,
                        *collectives_,
                        waits_,
                        layout_.threads,
                        layout_.offload_folder,
                        site_.resources.budgets};
  std::string passed = pass_self_test(machine, plan.work(), plan.placement(), inputs_, binding_);
  participants.together(
      [&] { engine_ = std::make_unique<Engine>(plan.work(), plan.placement(), machine); });
  return passed;
}

void Job::describe() {
  const Homes& homes = plan_.value().placement().homes;
  // A job that is planned again, for other rows, has described its inputs already.
  world_.together([&] {
    if (leads() && may_follow_order_) describe_inputs(inputs_, command_);
  });
  return_free_memory();
  if (leads()) {
    for (const std::string& line : prints_for_people() ? plan().summarise() : plan().describe())
      say(line);
  }
  if (!binding_.description.empty()) say(binding_.description);
  warn(binding_.warning);
  warn(binding_.nccl_obstacle);
  if (homes.uses(Tier::disk)) warn(site_.disk_warning(layout_));
  if (homes.offloads()) {
    const char* starved =
        "offload has 1 core for its copies, its updates and the training itself; give each rank "
        "more, with mpirun --bind-to none or srun --cpus-per-task";
    warn(processors_ == 1 ? std::optional(starved) : std::nullopt);
  }
}

// Nodes differ, so the first rank that has the warning prints it.
void Job::warn(const std::optional<std::string>& own_warning) const {
  const int rank = world_.rank();
  if (world_.lowest(own_warning ? rank : world_.size()) != rank || !own_warning) return;
  say(fmt::format("warning: {}{}", leads() ? "" : fmt::format("on rank {}: ", rank), *own_warning));
}

nlohmann::ordered_json Job::resources() const {
  nlohmann::ordered_json waited;
  for (std::size_t i = 0; i < awaited_names.size(); ++i)
    waited[awaited_names[i]] = waits_.seconds()[i];
  return {{"plan", plan_.value().to_json()},
          {"arenas", as_json(engine_->footprint())},
          {"state_bytes_per_parameter", plan_.value().state_bytes_per_parameter()},
          {"peak_resident", peak_resident_bytes()},
          {"moved", as_json(engine_->traffic())},
          {"seconds_waited", waited}};
}

}  // namespace lockstep
