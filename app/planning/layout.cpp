#include "app/planning/layout.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <limits>

#include "app/options/processor_options.hpp"
#include "app/planning/rate_options.hpp"
#include "io/system/host.hpp"
#include "model/core/device.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

ValueType<Tier> offload_tier() {
  return value_types::choice<Tier>(
      {{"none", Tier::device}, {"host", Tier::host}, {"disk", Tier::disk}});
}

/// The options that the planner chooses unless they are given.
void declare_placement(OptionList& list, LayoutRequest& request) {
  using namespace value_types;
  ValueType<Index> stage = whole(0, 3, "0|1|2|3");
  stage.keywords = {"0", "1", "2", "3"};
  list.add("zero", request.zero, stage,
           "Shard nothing, optimizer state, also gradients, also weights");
  list.add("shard-size", request.shard_size, whole(1, Layout::most_ranks),
           "Ranks that share one copy of the state (all, if --zero is given)");
  list.add("wave", request.wave, whole(1, Index{1} << 24),
           "Micro-batches that go through each layer together");
  list.add(
      "recompute", request.recompute,
      choice<Recompute>({{"none", Recompute::none},
                         {"selective", Recompute::selective},
                         {"full", Recompute::full}}),
      "Save memory by repeating the feed-forward networks, or each layer's whole forward pass");
  list.add("offload-optimizer", request.optimizer, offload_tier(),
           "Where optimizer state and gradients live");
  list.add("offload-params", request.weights, offload_tier(),
           "Where weights live between their uses");
  list.add("offload-activations", request.activations, offload_tier(),
           "Where activations await the backward pass");
  list.add("compact-gradients", request.compact_gradients, boolean(),
           "Keep integer sums only for the layers in flight; a step is then one wave");
  list.add("compact-weights", request.compact_weights, boolean(),
           "Keep no 16-bit copy of the weights, and round them at each use");
}

void declare_expert_ranks(OptionList& list, LayoutRequest& request) {
  list.add("expert-ranks", request.expert_ranks, value_types::whole(1, Layout::most_ranks),
           "Ranks among which a block's experts stay put, while tokens travel")
      .by_default("1");
}

void declare_row_ranks(OptionList& list, LayoutRequest& request) {
  list.add("row-ranks", request.row_ranks, value_types::whole(1, Layout::most_ranks),
           "Ranks that share the chunks of each micro-batch; it needs --chunk-tokens");
}

void declare_gathering(OptionList& list, LayoutRequest& request) {
  list.add("gather-once", request.gathers_once, value_types::boolean(),
           "Generate with a whole copy of sharded or offloaded weights (if steps sample, and it "
           "fits)");
}

void require_possible_shards(const Options& options, const LayoutRequest& request, int ranks) {
  const int shard_size = request.shard_size.value_or(1);
  if (shard_size > ranks)
    options.reject("shard-size", fmt::format("a whole number from 1 to {}", ranks));
  if (ranks % shard_size != 0)
    options.reject("shard-size", fmt::format("a divisor of the {} ranks", ranks));
  if (ranks % request.expert_ranks != 0)
    options.reject("expert-ranks", fmt::format("a divisor of the number of ranks, {}", ranks));
  if (ranks % request.row_ranks.value_or(1) != 0)
    options.reject("row-ranks", fmt::format("a divisor of the number of ranks, {}", ranks));
  if (request.zero == 0 && shard_size > 1)
    options.reject("shard-size", "1, since --zero 0 shards nothing");
}

std::string temporary_folder() {
  const char* named = std::getenv("TMPDIR");
  return named != nullptr && *named != 0 ? named : "/tmp";
}

bool is_in_memory(const Path& folder) {
  Path nearest = absolute(folder);
  while (!is_present(nearest) && nearest.has_relative_path()) nearest = nearest.parent_path();
  const std::optional<FileSystem> system = FileSystem::of(nearest);
  return system && system->kind == FileSystem::Kind::memory;
}

}  // namespace

void Layout::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::layout);
  list.add("allow-mixed-processors", allows_mixed_processors, boolean(),
           "Run on GPUs or CPUs of several kinds; bits then follow the layout");
  declare_placement(list, request);
  declare_expert_ranks(list, request);
  declare_row_ranks(list, request);
  declare_gathering(list, request);
  list.add("offload-dir", offload_folder, text("DIR"),
           "Node-local scratch for disk ($TMPDIR or /tmp)");
  list.add("device-memory", budgets[Tier::device], byte_size(),
           "Budget per rank, such as 40G (what the GPU has free)");
  list.add("host-memory", budgets[Tier::host], byte_size(),
           "Budget per rank for all of its RAM (its share of the job's)");
  list.add("disk-space", budgets[Tier::disk], byte_size(),
           "Budget per rank in --offload-dir (its share of the free space)");
  list.add("save-buffer", request.save_buffer_bytes, byte_size(),
           "Host memory for saving (16M; on a GPU, up to a whole snapshot)");
  declare_rates(list, rates);
  const auto parse_stress = [](const TypedValue& typed) {
    const Index seed = whole(0, std::numeric_limits<Index>::max()).parse(typed);
    return Stress{static_cast<std::uint64_t>(seed)};
  };
  list.add("stress-seed", stress, ValueType<Stress>{"N", parse_stress},
           "Delay transfers at random and fill free buffers with NaN");
}

Layout Layout::read(const Options& options, Command command, int ranks, int processors) {
  const ProcessorOptions processor = ProcessorOptions::read(options, processors);
  if (command != Command::plan && processor.is_gpu == Device::shares_host_memory())
    options.reject("device", fmt::format("{}, the only value in this build", Device::kind()));
  auto layout = options.read<Layout>();
  layout.ranks = ranks;
  layout.threads = processor.threads;
  layout.has_gpu = processor.is_gpu;

  LayoutRequest& request = layout.request;
  // Generating is never cut, and a training recipe may have the option.
  if (command == Command::generate) request.row_ranks.reset();
  require_possible_shards(options, request, ranks);
  // Scratch space is never assumed, since some nodes have none.
  request.has_disk = !layout.offload_folder.empty() || layout.budgets[Tier::disk] ||
                     request.optimizer == Tier::disk || request.weights == Tier::disk ||
                     request.activations == Tier::disk;
  if (layout.offload_folder.empty()) layout.offload_folder = temporary_folder();

  if (command != Command::train && command != Command::plan) return layout;
  const auto run = options.read<RunOptions>({"out", "save-every", "spot-check-every"});
  if (layout.allows_mixed_processors && run.spot_check_every.is_set()) {
    throw InputError(
        "--spot-check-every needs processors of one kind, so it cannot go with "
        "--allow-mixed-processors");
  }
  layout.saves_regularly = run.save_every.is_set();
  if (!run.folder.empty() && is_in_memory(run.folder))
    layout.run_in_memory = RunOptions::read(options);
  return layout;
}

std::string Layout::shared_part() const {
  std::string text = fmt::format("{} {} {}", as_typed(settings_of(request)), request.has_disk,
                                 request.save_buffer_bytes.value_or(0));
  for (const Rate rate : all_rates) text += fmt::format(" {}", rates[rate].value_or(0));
  return text;
}

Settings settings_of(LayoutRequest request) {
  OptionList list;
  declare_placement(list, request);
  if (request.expert_ranks > 1) declare_expert_ranks(list, request);
  if (request.row_ranks) declare_row_ranks(list, request);
  if (request.gathers_once) declare_gathering(list, request);
  Settings settings;
  for (const Option& option : list) settings.emplace_back(option.name, option.yaml());
  return settings;
}

Settings settings_of(const Placement& placement) {
  const Homes& homes = placement.homes;
  LayoutRequest request{placement.zero,      placement.shard_size, placement.wave,
                        placement.recompute, homes.optimizer,      homes.weights,
                        homes.activations};
  request.expert_ranks = placement.expert_ranks;
  request.compact_gradients = placement.compact_gradients;
  request.compact_weights = placement.compact_weights;
  if (placement.row_ranks > 1) request.row_ranks = placement.row_ranks;
  if (placement.gathers_once) request.gathers_once = true;
  return settings_of(request);
}

std::string as_typed(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings) {
    text += fmt::format("{}--{} {}", text.empty() ? "" : " ", name, value);
  }
  return text;
}

}  // namespace lockstep
