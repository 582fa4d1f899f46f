#include "app/planning/run_plan.hpp"

#include "app/terminal/figures.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

namespace lockstep {
namespace {

using Object = nlohmann::ordered_json;

std::string in_units(Index bytes) {
  const auto exact = static_cast<double>(bytes);
  if (bytes >= Index{1} << 30) return fmt::format("{:.2f} GiB", exact / 0x1p30);
  if (bytes >= Index{1} << 20) return fmt::format("{:.1f} MiB", exact / 0x1p20);
  return fmt::format("{} KiB", ceil_div(bytes, 1024));
}

const char* room_on(Tier tier) {
  if (tier == Tier::disk) return "disk space";
  return tier == Tier::device ? "device memory" : "host memory";
}

/// The largest power of two that is at most `most`, and that a processor gains from. Smaller chunks
/// spend more on converting their gradients to integers.
Index usual_chunk_tokens(const Layout& layout, Index most) {
  const Index enough = layout.has_gpu ? 16'384 : 2048;
  return static_cast<Index>(
      std::bit_floor(static_cast<std::uint64_t>(std::clamp<Index>(most, 1, enough))));
}

std::string with_underscores(std::string name) {
  std::ranges::replace_if(
      name, [](char letter) { return letter == '-' || letter == ' '; }, '_');
  return name;
}

const LayoutRequest& checked_request(const Demand& demand, const Layout& layout) {
  const Workload& work = demand.work;
  if (Chunking{work.chunk_tokens}.chunks(work.largest.tokens) > Chunking::most_chunks) {
    throw InputError(fmt::format(
        "--chunk-tokens: expected at least {}, since a micro-batch of {} tokens may have {} chunks "
        "at most, found {}",
        ceil_div(work.largest.tokens, Chunking::most_chunks), work.largest.tokens,
        Chunking::most_chunks, work.chunk_tokens));
  }
  const int row_ranks = layout.request.row_ranks.value_or(1);
  if (row_ranks == 1 || work.chunk_tokens > 0) return layout.request;
  throw InputError(fmt::format(
      "--row-ranks {} needs --chunk-tokens in the recipe, since ranks share a micro-batch by its "
      "chunks; try --chunk-tokens {}",
      row_ranks, usual_chunk_tokens(layout, work.largest.tokens / row_ranks)));
}

}  // namespace

RunPlan::RunPlan(const Demand& demand, const Layout& layout, const Site& site)
    : demand_(demand),
      layout_(layout),
      site_(site),
      planner_(demand.work, demand.micro_batches, site.resources, demand.mean_pass),
      plan_(planner_.choose(checked_request(demand, layout))) {
  if (!layout.request.gathers_once) plan_ = planner_.with_room_to_sample(plan_);
  // A GPU's step is over long before the disk has taken the state.
  if (layout.has_gpu && layout.saves_regularly && !layout.request.save_buffer_bytes) {
    plan_ = planner_.with_room_for_snapshot(plan_);
  }
  plan_.placement.stress = layout.stress;
  if (layout_.request.wave) layout_.request.wave = plan_.placement.wave;  // At most a whole step.
}

void RunPlan::require_fit() const {
  if (plan_.fits()) return;
  std::vector<std::string> shortfalls;
  for (const Tier tier : all_tiers) {
    if (plan_.shortfall[tier] == 0) continue;
    shortfalls.push_back(fmt::format("needs {} of {} but has {} ({}), so it is {} short",
                                     in_units(plan_.needs[tier]), room_on(tier),
                                     in_units(plan_.needs[tier] - plan_.shortfall[tier]),
                                     site_.sources[tier], in_units(plan_.shortfall[tier])));
  }
  throw InputError(fmt::format(
      "the run does not fit: with these options a rank at best {}. It would fit with "
      "{}. A smaller {} or --seq-len also needs less",
      fmt::join(shortfalls, ", and "), fmt::join(remedies(), "; or with "), demand_.batch_option));
}

std::vector<std::string> RunPlan::remedies() const {
  std::vector<std::string> all;
  LayoutRequest with_disk = layout_.request;
  with_disk.has_disk = true;
  if (const std::optional<Plan> other = planner_.compromise(layout_.request)) {
    all.push_back(way_to(*other));
  } else if (const Plan nearer = planner_.choose(with_disk);
             !layout_.request.has_disk && nearer.placement.homes.uses(Tier::disk)) {
    all.push_back(way_to(nearer));
  }
  if (layout_.request.has_disk && plan_.shortfall[Tier::host] + plan_.shortfall[Tier::device] > 0) {
    Resources roomier = site_.resources;
    roomier.budgets[Tier::disk].reset();
    const Plan plan = Planner(demand_.work, demand_.micro_batches, roomier).choose(layout_.request);
    if (plan.fits()) all.push_back(way_to(planner_.assess(plan.placement)));
  }
  if (const std::optional<std::string> way = way_with_chunks()) all.push_back(*way);
  if (const std::optional<std::string> way = ranks_that_fit(demand_.work)) all.push_back(*way);
  if (layout_.run_in_memory) {
    Resources on_a_disk = site_.resources;
    on_a_disk.process_bytes -= site_.output_bytes;
    if (Planner(demand_.work, demand_.micro_batches, on_a_disk).choose(layout_.request).fits()) {
      all.push_back(
          fmt::format("--out on a disk, since the files in {} take {} of memory for each rank",
                      layout_.run_in_memory.value().folder.string(), in_units(site_.output_bytes)));
    }
  }
  all.push_back(way_to(plan_));
  return all;
}

std::string RunPlan::way_to(const Plan& plan) const {
  Settings needed = settings_of(plan.placement);
  if (plan.placement.row_ranks == 1) needed.emplace_back("row-ranks", "1");
  Settings changes;
  for (const auto& [name, value] : settings_of(layout_.request)) {
    const auto other = std::ranges::find(needed, name, &Settings::value_type::first);
    const bool is_moot = name == "compact-weights" && demand_.work.dtype == DType::fp32;
    if (!value.empty() && other != needed.end() && other->second != value && !is_moot)
      changes.push_back(*other);
  }
  std::vector<std::string> steps;
  if (!changes.empty()) steps.push_back(as_typed(changes));
  for (const Tier tier : {Tier::device, Tier::host}) {
    if (plan.shortfall[tier] == 0) continue;
    const Index mebibytes = ceil_div(plan.needs[tier], Index{1} << 20);
    steps.push_back(layout_.budgets[tier]
                        ? fmt::format("--{}-memory {}M", name_of(tier), mebibytes)
                        : fmt::format("{} MiB of {} for each rank", mebibytes, room_on(tier)));
  }
  if (plan.placement.homes.uses(Tier::disk) &&
      (!layout_.request.has_disk || plan.shortfall[Tier::disk] > 0)) {
    steps.push_back(
        layout_.budgets[Tier::disk]
            ? fmt::format("--disk-space {}M", ceil_div(plan.needs[Tier::disk], Index{1} << 20))
            : fmt::format("--offload-dir DIR, a local folder with {} free for each rank",
                          in_units(plan.needs[Tier::disk])));
  }
  return fmt::format("{}", fmt::join(steps, " and "));
}

std::optional<std::string> RunPlan::way_with_chunks() const {
  const Workload& work = demand_.work;
  if (!work.trains() && work.cache_sequences > 0) return std::nullopt;
  const Index now = Chunking{work.chunk_tokens}.largest_chunk(work.largest).tokens;
  // Below this, a chunk's memory no longer matters beside the row's.
  const Index fewest_tokens = std::max<Index>(16, work.largest.tokens / 4096);
  LayoutRequest request = layout_.request;
  request.wave = request.wave.value_or(1);
  Workload cut = work;
  const auto planner = [&] { return Planner(cut, demand_.micro_batches, site_.resources); };
  const auto in_words = [&](const std::string& rest) {
    return fmt::format("--chunk-tokens {} in a new recipe{}{}", cut.chunk_tokens,
                       rest.empty() ? "" : " and ", rest);
  };

  const Index usual = usual_chunk_tokens(layout_, now - 1);
  for (cut.chunk_tokens = usual; cut.chunk_tokens >= fewest_tokens; cut.chunk_tokens /= 2) {
    if (const std::optional<Plan> plan = planner().any_fitting(request))
      return in_words(way_to(*plan));
  }
  // Chunks may also help together with another change, where that alone does not.
  cut.chunk_tokens = std::max(usual, fewest_tokens);
  if (work.chunk_tokens > 0 || 2 * cut.chunk_tokens > now || planner_.compromise(layout_.request))
    return std::nullopt;
  if (const std::optional<Plan> plan = planner().compromise(layout_.request))
    return in_words(way_to(*plan));
  if (const std::optional<std::string> ranks = ranks_that_fit(cut)) return in_words(*ranks);
  return std::nullopt;
}

std::optional<std::string> RunPlan::ranks_that_fit(const Workload& work) const {
  constexpr int most_ranks = 1024;
  LayoutRequest request = layout_.request;
  request.wave = request.wave.value_or(1);
  request.compact_gradients = request.compact_weights = std::nullopt;
  Resources more = site_.resources;
  for (more.ranks *= 2; more.ranks <= most_ranks; more.ranks *= 2) {
    if (Planner(work, demand_.micro_batches, more).any_fitting(request))
      return fmt::format("{} ranks that each have as much", more.ranks);
  }
  return std::nullopt;
}

std::string RunPlan::reason_against(const Placement& plainer) const {
  Placement shortest = plainer;
  if (!layout_.request.wave && !plainer.compact_gradients) shortest.wave = 1;
  shortest.held_term_bytes = 0;
  const Plan other = planner_.assess(shortest);
  for (const Tier tier : all_tiers) {
    if (other.shortfall[tier] == 0) continue;
    return fmt::format("without it a rank is {} short of {}", in_units(other.shortfall[tier]),
                       room_on(tier));
  }
  if (!planner_.assess(plainer).fits()) {
    return placement().wave > 1
               ? "it leaves room for a longer wave, which moves fewer bytes"
               : "it leaves room for held terms, which spare passes over the integer sums";
  }
  return "it takes less memory, and is estimated to be about as fast or faster";
}

Settings RunPlan::reasons() const {
  const Placement& chosen = placement();
  const LayoutRequest& request = layout_.request;
  Settings all;
  if (!plan_.fits()) return all;
  const auto explain = [&](const char* name, bool was_chosen, const auto& make_plainer) {
    Placement plainer = chosen;
    make_plainer(plainer);
    if (was_chosen) all.emplace_back(name, reason_against(plainer));
  };
  const auto explain_tier = [&](const char* name, const auto& asked, Tier Homes::*home) {
    explain(name, !asked && chosen.homes.*home != Tier::device,
            [&](Placement& plainer) { plainer.homes.*home = Tier::device; });
  };
  explain("zero", !request.zero && chosen.zero > 1, [](Placement& plainer) { --plainer.zero; });
  explain("recompute", !request.recompute && chosen.recompute != Recompute::none,
          [](Placement& plainer) {
            plainer.recompute =
                plainer.recompute == Recompute::full ? Recompute::selective : Recompute::none;
          });
  explain_tier("offload-optimizer", request.optimizer, &Homes::optimizer);
  explain_tier("offload-params", request.weights, &Homes::weights);
  explain_tier("offload-activations", request.activations, &Homes::activations);
  explain("compact-gradients", !request.compact_gradients && chosen.compact_gradients,
          [](Placement& plainer) { plainer.compact_gradients = false; });
  explain("compact-weights", !request.compact_weights && chosen.compact_weights,
          [](Placement& plainer) { plainer.compact_weights = false; });
  if (!request.gathers_once && chosen.gathers_once)
    all.emplace_back("gather-once", "it fits, and spares fetching the weights for every token");
  if (!request.row_ranks && chosen.row_ranks > 1) {
    const bool has_idle_ranks = demand_.micro_batches < layout_.ranks;
    all.emplace_back(
        "row-ranks",
        has_idle_ranks
            ? fmt::format("a step has fewer micro-batches than the {} ranks", layout_.ranks)
            : "fewer do not fit, or are estimated to be slower");
  }
  if (!request.shard_size && chosen.zero > 0 && chosen.shard_size < layout_.ranks) {
    all.emplace_back("shard-size",
                     "smaller groups fit, and are estimated to wait less for the link");
  }
  if (!request.wave && chosen.wave > 1 && chosen.compact_gradients) {
    all.emplace_back("wave", "compact gradients need each step in one wave");
  } else if (!request.wave && chosen.wave > 1) {
    const Index passes = planner_.own_micro_batches(chosen.row_ranks);
    const bool moves_each_wave = chosen.shards_gradients() || chosen.homes.offloads();
    const char* gain = plan_.footprint[Tier::device].contains("gradient terms")
                           ? "its micro-batches share their passes over the gradients' integer sums"
                           : "longer passes hide more of the transfers between ranks";
    all.emplace_back("wave",
                     moves_each_wave
                         ? fmt::format("state moves once a wave, and a step has {} instead of {}",
                                       ceil_div(passes, chosen.wave), passes)
                         : gain);
  }
  return all;
}

std::vector<std::string> RunPlan::describe() const {
  const Settings settings = settings_of(placement());
  const bool uses_disk = placement().homes.uses(Tier::disk);
  std::vector<std::string> lines = demand_.notes;
  lines.push_back(fmt::format("layout: {} rank{}, --threads {} --device {} {}{}", layout_.ranks,
                              layout_.ranks == 1 ? "" : "s", layout_.threads,
                              layout_.has_gpu ? "cuda" : "cpu", as_typed(settings),
                              uses_disk ? " --offload-dir " + layout_.offload_folder : ""));
  const Settings why = reasons();
  for (const auto& [name, reason] : why) {
    const auto setting = std::ranges::find(settings, name, &Settings::value_type::first);
    lines.push_back(fmt::format("chose --{} {}: {}", name, setting->second, reason));
  }
  if (!plan_.fits()) {
    lines.emplace_back("no layout fits; this one comes closest");
  } else if (why.empty()) {
    lines.emplace_back("options that were left out have their plainest values, since those fit");
  }

  for (const Tier tier : all_tiers) {
    if (tier == Tier::disk && !uses_disk) continue;
    std::vector<std::string> shares;
    for (const auto& [purpose, bytes] : plan_.footprint[tier]) {
      shares.push_back(fmt::format("{} {}", purpose, in_units(bytes)));
    }
    if (tier == Tier::host) {
      const Resources& resources = site_.resources;
      shares.push_back("program and data about " +
                       in_units(resources.process_bytes - site_.output_bytes));
      if (site_.output_bytes > 0) {
        shares.push_back("checkpoints and model in a memory file system " +
                         in_units(site_.output_bytes));
      }
      if (!resources.has_gpu) shares.emplace_back("and the device's share");
      if (resources.disk_is_memory && uses_disk) shares.emplace_back("and the disk's");
    }
    const std::optional<Index> budget = site_.resources.budgets[tier];
    lines.push_back(fmt::format(
        "{} per rank: {}{}: {}", room_on(tier), in_units(plan_.needs[tier]),
        budget ? fmt::format(" of {} ({})", in_units(*budget), site_.sources[tier]) : "",
        fmt::join(shares, ", ")));
  }

  lines.push_back(
      fmt::format("state: {:.2f} bytes a parameter, in weights, gradients and optimizer",
                  state_bytes_per_parameter()));

  const Traffic moved = planner_.traffic(placement());
  if (moved == Traffic{.within_device = moved.within_device}) return lines;
  lines.push_back(fmt::format(
      "moved per step and rank: {} to the device, {} from it, {} read from disk, {} written, {} "
      "sent to other ranks in {} collectives of {} messages",
      in_units(moved.to_device), in_units(moved.from_device), in_units(moved.disk_read),
      in_units(moved.disk_written), in_units(moved.sent), moved.collectives, moved.messages));
  return lines;
}

std::vector<std::string> RunPlan::summarise() const {
  Settings settings = settings_of(placement());
  std::erase_if(settings, [](const auto& setting) {
    const auto& [name, value] = setting;
    return value == (name == "zero" ? "0" : "1") || value == "none" || value == "false";
  });
  if (placement().homes.uses(Tier::disk))
    settings.emplace_back("offload-dir", layout_.offload_folder);
  std::vector<std::string> lines = demand_.notes;
  lines.push_back(fmt::format(
      "layout: {} with {}{}; {}", counted(layout_.ranks, "rank"),
      layout_.has_gpu ? "a GPU and " : "",
      counted(layout_.threads, "thread") + (layout_.ranks > 1 ? " each" : ""),
      settings.empty() ? "nothing is sharded, recomputed or offloaded" : as_typed(settings)));
  std::vector<std::string> needs;
  for (const Tier tier : all_tiers) {
    const bool is_used =
        tier == Tier::host || (tier == Tier::disk ? placement().homes.uses(tier) : layout_.has_gpu);
    if (!is_used) continue;
    const std::optional<Index> budget = site_.resources.budgets[tier];
    needs.push_back(fmt::format("{}{} {}", in_units(plan_.needs[tier]),
                                budget ? " of " + in_units(*budget) : "", room_on(tier)));
  }
  lines.push_back(fmt::format("memory: {} per rank", fmt::join(needs, ", ")));
  return lines;
}

double RunPlan::state_bytes_per_parameter() const {
  Index bytes = 0;
  for (const Tier tier : all_tiers) {
    for (const auto& [purpose, share] : plan_.footprint[tier]) {
      if (purpose == "weights" || purpose == "gradients" || purpose == "optimizer") bytes += share;
    }
  }
  return static_cast<double>(bytes) * placement().shard_size /
         static_cast<double>(demand_.work.model.parameter_count());
}

Object RunPlan::to_json() const {
  Object layout{{"device", layout_.has_gpu ? "cuda" : "cpu"}, {"threads", layout_.threads}};
  for (const auto& [name, value] : settings_of(placement())) {
    const bool is_number = std::isdigit(static_cast<unsigned char>(value.front())) != 0;
    layout[with_underscores(name)] =
        is_number || value == "true" || value == "false" ? Object::parse(value) : Object(value);
  }
  Object why = Object::object();
  for (const auto& [name, reason] : reasons()) why[with_underscores(name)] = reason;
  Object needs;
  Object budgets;
  for (const Tier tier : all_tiers) {
    const std::optional<Index> budget = site_.resources.budgets[tier];
    needs[name_of(tier)] = plan_.needs[tier];
    budgets[name_of(tier)] = budget ? Object(*budget) : Object();
  }
  return {{"fits", plan_.fits()},
          {"ranks", layout_.ranks},
          {"parameters", demand_.work.model.parameter_count()},
          {"state_bytes_per_parameter", state_bytes_per_parameter()},
          {"layout", layout},
          {"reasons", why},
          {"arenas", as_json(plan_.footprint)},
          {"needs", needs},
          {"budgets", budgets},
          {"moved_per_step", as_json(planner_.traffic(placement()))}};
}

Object as_json(const Traffic& traffic) {
  return {{"to_device", traffic.to_device}, {"from_device", traffic.from_device},
          {"disk_read", traffic.disk_read}, {"disk_written", traffic.disk_written},
          {"sent", traffic.sent},           {"collectives", traffic.collectives},
          {"messages", traffic.messages}};
}

Object as_json(const Footprint& footprint) {
  Object tiers;
  for (const Tier tier : all_tiers) {
    Object& shares = tiers[name_of(tier)] = {{"total", footprint.total(tier)}};
    for (const auto& [purpose, bytes] : footprint[tier]) shares[with_underscores(purpose)] = bytes;
  }
  return tiers;
}

}  // namespace lockstep
