#include "app/planning/site.hpp"

#include <fmt/core.h>

#include <limits>

#include "app/planning/checkpoint_size.hpp"
#include "model/core/device_link.hpp"

namespace lockstep {
namespace {

constexpr Index mebibyte = Index{1} << 20;
// Bounds on what was measured of the CPU build beside its arena; docs/performance.md compares them.
constexpr Index program_bytes = 96 * mebibyte;
constexpr Index thread_bytes = 8 * mebibyte;
constexpr Index peer_bytes = 4 * mebibyte;  ///< MPI's buffers for each rank of the node.
// Unmeasured allowances for what NVIDIA's libraries take beside the arena.
constexpr Index cuda_host_bytes = 2048 * mebibyte;
constexpr Index cuda_device_bytes = 1024 * mebibyte;

/// NCCL takes about 10 MiB for each channel and peer of its rings and trees, and up to 256 MiB for
/// NVLink's multicast. The cards with the most channels, which need over 1 GiB, are the large ones.
Index nccl_device_bytes(Index free_bytes) {
  return std::clamp(free_bytes / 32, 1024 * mebibyte, 2048 * mebibyte);
}

std::string shared_by(const std::string& what, int ranks) {
  return ranks == 1 ? what : fmt::format("{}, divided among {} ranks", what, ranks);
}

/// A new checkpoint is complete before an old one goes.
Index most_checkpoints_at_once(const RunOptions& run, const Demand& demand) {
  constexpr Index usual = 3;
  const Cadence& every = run.save_every;
  const Index best = run.best_metric.empty() ? 0 : 1;
  if (!every.is_set()) return 1 + best;
  if (demand.steps == 0) return (run.keep > 0 ? run.keep + 1 : usual) + best;
  const Index steps = run.stop_after > 0 ? std::min(run.stop_after, demand.steps) : demand.steps;
  const Index interval = every.each_epoch ? demand.epoch_steps : std::max<Index>(every.steps, 1);
  const Index saves = ceil_div(steps, interval);
  // How many a duration makes is not known.
  return std::min(saves, run.keep > 0 ? run.keep + 1 : (every.counts_steps() ? saves : usual)) +
         best;
}

Index bytes_under(const Path& folder) {
  Index total = 0;
  std::error_code gone;
  for (std::filesystem::recursive_directory_iterator entry(folder, gone), end; entry != end;
       entry.increment(gone)) {
    const auto bytes = static_cast<Index>(entry->file_size(gone));
    if (!gone) total += bytes;
  }
  return total;
}

}  // namespace

Site Site::survey(const Layout& layout, int node_ranks, Index held_bytes) {
  Site site{
      {layout.ranks, layout.threads, layout.has_gpu}, {}, FileSystem::of(layout.offload_folder)};
  Resources& resources = site.resources;
  resources.process_bytes = program_bytes + layout.threads * thread_bytes +
                            std::min(node_ranks - 1, 16) * peer_bytes +
                            (layout.has_gpu ? cuda_host_bytes : 0);
  resources.ranks_per_node = node_ranks;
  resources.rates = layout.rates;
  resources.budgets = layout.budgets;
  resources.host_budget_is_given = layout.budgets[Tier::host].has_value();
  if (layout.budgets[Tier::device]) site.sources[Tier::device] = "--device-memory";
  if (layout.budgets[Tier::host]) {
    site.sources[Tier::host] = "--host-memory";
  } else if (const std::optional<MemoryLimit> limit = node_memory_limit(held_bytes)) {
    resources.budgets[Tier::host] = limit->bytes / node_ranks;
    site.sources[Tier::host] = shared_by(limit->source, node_ranks);
  }
  if (site.file_system && layout.request.has_disk) {
    const FileSystem::Kind kind = site.file_system->kind;
    const int users = kind == FileSystem::Kind::network ? layout.ranks : node_ranks;
    resources.disk_is_memory = kind == FileSystem::Kind::memory;
    resources.budgets[Tier::disk] = site.file_system->free_bytes / users;
    site.sources[Tier::disk] = shared_by("the free space in " + layout.offload_folder, users);
  }
  if (layout.budgets[Tier::disk]) {
    resources.budgets[Tier::disk] = layout.budgets[Tier::disk];
    site.sources[Tier::disk] = "--disk-space";
  }
  return site;
}

void Site::survey_gpu(int users, bool may_use_nccl) {
  const std::optional<Index> free = free_device_memory();
  if (!free || resources.budgets[Tier::device]) return;
  const Index reserved =
      cuda_device_bytes + (resources.ranks > 1 && may_use_nccl ? nccl_device_bytes(*free) : 0);
  resources.budgets[Tier::device] = std::max<Index>(*free / users - reserved, 0);
  sources[Tier::device] = shared_by("the GPU's free memory", users);
}

void Site::count_process(const Demand& demand, const Layout& layout) {
  resources.process_bytes += demand.data_bytes;
  if (!demand.work.trains()) return;
  const CheckpointSize checkpoint = CheckpointSize::of(demand.work, layout.ranks);
  resources.process_bytes += checkpoint.bookkeeping_bytes();
  if (!layout.run_in_memory) return;

  const RunOptions& run = *layout.run_in_memory;
  const Index each = checkpoint.file_bytes();
  // No memory holds more, and a vast count must not overflow.
  Index bytes = std::min(most_checkpoints_at_once(run, demand), (Index{1} << 56) / each) * each;
  if (!resources.host_budget_is_given) {
    // Those that are there already have come off the budget.
    bytes = std::max(each, bytes - bytes_under(run.folder / "checkpoints"));
  }
  const Index model_bytes = checkpoint.parameters * Index{sizeof(float)};
  output_bytes = ceil_div(bytes + model_bytes, resources.node_ranks());
  resources.process_bytes += output_bytes;
}

void Site::agree(const Communicator& world) {
  constexpr Index unlimited = std::numeric_limits<Index>::max();
  for (const Tier tier : all_tiers) {
    std::optional<Index>& budget = resources.budgets[tier];
    const Index lowest = world.lowest(budget.value_or(unlimited));
    const auto tightest = static_cast<int>(
        world.lowest(budget.value_or(unlimited) == lowest ? world.rank() : unlimited));
    sources[tier] = world.broadcast(sources[tier], tightest);
    if (lowest != unlimited) budget = lowest;
  }
  resources.threads = static_cast<int>(world.lowest(resources.threads));
  resources.process_bytes = -world.lowest(-resources.process_bytes);
  resources.disk_is_memory = world.any(resources.disk_is_memory);
  resources.host_budget_is_given = !world.any(!resources.host_budget_is_given);
  resources.ranks_per_node = static_cast<int>(-world.lowest(-resources.ranks_per_node));
}

std::optional<std::string> Site::disk_warning(const Layout& layout) const {
  if (!file_system || file_system->kind == FileSystem::Kind::local) return std::nullopt;
  return fmt::format("{} is on {}, {}; give --offload-dir a folder on the node's own disk",
                     layout.offload_folder, file_system->name,
                     file_system->kind == FileSystem::Kind::memory
                         ? "so what is offloaded there still takes memory"
                         : "which is slow and shared if it is a network file system");
}

}  // namespace lockstep
