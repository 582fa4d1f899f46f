#include "app/planning/layout.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <limits>

#include "app/planning/rate_options.hpp"
#include "io/system/host.hpp"
#include "io/text/text.hpp"
#include "model/core/device.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<std::string> tier_values() { return {"none", "host", "disk"}; }

LayoutRequest read_request(const Options& options, int ranks) {
  const auto tier = [&](const char* name) -> std::optional<Tier> {
    if (!options.has(name)) return std::nullopt;
    return static_cast<Tier>(options.choice(name, tier_values()));
  };
  LayoutRequest request{.optimizer = tier("offload-optimizer"),
                        .weights = tier("offload-params"),
                        .activations = tier("offload-activations")};
  // Scratch space is never assumed, since some nodes have none.
  request.has_disk = options.has("offload-dir") || request.optimizer == Tier::disk ||
                     request.weights == Tier::disk || request.activations == Tier::disk;
  request.save_buffer_bytes = options.size("save-buffer");
  if (options.has("zero")) request.zero = options.integer("zero", 0, 3, 0);
  if (options.has("wave")) request.wave = options.integer("wave", 1, Index{1} << 24, 1);
  if (options.has("recompute"))
    request.recompute = options.choice("recompute", {"none", "full"}) == 1;
  if (!options.has("shard-size")) return request;

  const auto shard_size = static_cast<int>(options.integer("shard-size", 1, ranks, 1));
  if (ranks % shard_size != 0) {
    options.reject("shard-size", fmt::format("a divisor of the {} ranks", ranks));
  }
  if (request.zero == 0 && shard_size > 1) {
    options.reject("shard-size", "1, since --zero 0 shards nothing");
  }
  request.shard_size = shard_size;
  return request;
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

Layout Layout::read(const Options& options, Command command, int ranks, int processors) {
  Layout layout;
  layout.ranks = ranks;
  layout.threads = static_cast<int>(options.integer("threads", 1, 512, std::min(processors, 512)));
  layout.has_gpu = options.asks_for_gpu();
  if (command != Command::plan) options.choice("device", {Device::kind()});
  layout.allows_mixed_processors = options.flag("allow-mixed-processors", false);
  layout.request = read_request(options, ranks);
  layout.budgets[Tier::device] = options.size("device-memory");
  layout.budgets[Tier::host] = options.size("host-memory");
  layout.rates = read_rates(options);
  layout.offload_folder = options.text("offload-dir", temporary_folder());
  if (command == Command::train || command == Command::plan) {
    layout.saves_regularly = in_lower_case(options.text("save-every", "")) != "never";
    if (options.has("out") && is_in_memory(options.text("out"))) {
      layout.run_in_memory = RunOptions::read(options);
    }
  }
  if (options.has("stress-seed")) {
    const Index seed = options.integer("stress-seed", 0, std::numeric_limits<Index>::max(), 0);
    layout.stress = Stress{static_cast<std::uint64_t>(seed)};
  }
  return layout;
}

std::string Layout::shared_part() const {
  std::string text = fmt::format("{} {} {}", as_typed(settings_of(request)), request.has_disk,
                                 request.save_buffer_bytes.value_or(0));
  for (const Rate rate : all_rates) text += fmt::format(" {}", rates[rate].value_or(0));
  return text;
}

Settings settings_of(const LayoutRequest& request) {
  const auto number = [](const auto& asked) { return asked ? std::to_string(*asked) : ""; };
  const auto word = [](const auto& asked, const std::vector<std::string>& words) {
    return asked ? words[static_cast<std::size_t>(*asked)] : "";
  };
  return {{"zero", number(request.zero)},
          {"shard-size", number(request.shard_size)},
          {"wave", number(request.wave)},
          {"recompute", word(request.recompute, {"none", "full"})},
          {"offload-optimizer", word(request.optimizer, tier_values())},
          {"offload-params", word(request.weights, tier_values())},
          {"offload-activations", word(request.activations, tier_values())}};
}

Settings settings_of(const Placement& placement) {
  const Homes& homes = placement.homes;
  return settings_of(LayoutRequest{placement.zero, placement.shard_size, placement.wave,
                                   placement.recompute, homes.optimizer, homes.weights,
                                   homes.activations});
}

std::string as_typed(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings) {
    text += fmt::format("{}--{} {}", text.empty() ? "" : " ", name, value);
  }
  return text;
}

}  // namespace lockstep
