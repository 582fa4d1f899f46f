#include "app/job/binding.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "app/job/nccl_obstacle.hpp"
#include "io/system/host.hpp"
#include "io/system/numa.hpp"
#include "model/core/gpus.hpp"
#include "model/kernels/kernels.hpp"
#include "parallel/comm/affinity.hpp"
#include "parallel/comm/gpu_assignment.hpp"

namespace lockstep {
namespace {

/// A host may also have a GPU of another generation, as for its display.
std::vector<Gpu> usable_gpus() {
  std::vector<Gpu> gpus = visible_gpus();
  const Gpu first = gpus.front();
  std::erase_if(gpus, [](const Gpu& gpu) { return !runs_on(gpu); });
  if (gpus.empty()) throw Error(explain_architecture(first));
  return gpus;
}

/// Visible numbers differ from rank to rank. This does not, and sorts as nvidia-smi does.
std::string lasting_name(const Gpu& gpu) { return gpu.pci_address + " " + gpu.uuid; }

bool is_near(const DeviceLocality& locality, const std::vector<int>& cores) {
  return locality.processors.empty() ||
         std::ranges::find_first_of(cores, locality.processors) != cores.end();
}

std::vector<std::string> assign(const Communicator& node, const std::vector<Gpu>& gpus,
                                const std::vector<int>& cores) {
  nlohmann::json own;
  for (const Gpu& gpu : gpus)
    own[lasting_name(gpu)] = is_near(DeviceLocality::of(gpu.pci_address), cores);
  std::vector<std::vector<GpuChoice>> choices;
  for (const std::string& text : from_each_rank(node, own.dump())) {
    const nlohmann::json of_rank = nlohmann::json::parse(text);
    choices.emplace_back();
    for (const auto& entry : of_rank.items())
      choices.back().push_back({entry.key(), entry.value()});
  }
  return assign_gpus(choices);
}

}  // namespace

Binding Binding::choose(const Communicator& world) {
  if (Device::shares_host_memory()) return {};
  const std::vector<Gpu> gpus = world.make_together(usable_gpus);
  const std::vector<int> cores = own_processors();
  const Communicator node = world.node();
  const std::vector<std::string> assigned = assign(node, gpus, cores);
  const std::string& name = assigned[node.rank()];
  const Gpu& gpu = *std::ranges::find(gpus, name, lasting_name);
  const DeviceLocality locality = DeviceLocality::of(gpu.pci_address);

  Binding binding;
  binding.gpu = gpu.number;
  binding.gpu_users = static_cast<int>(std::ranges::count(assigned, name));
  binding.nccl_obstacle = find_nccl_obstacle(world, node, gpu, gpus);
  std::string numa_node = "unknown";
  if (locality.numa_node) {
    numa_node = fmt::format("{}{}", *locality.numa_node,
                            prefer_memory_of(*locality.numa_node) ? "" : " (memory not steered)");
  }
  binding.description = fmt::format("rank {}: host {}, GPU {} at {}: {}, cores {}, NUMA node {}",
                                    world.rank(), host_name(), gpu.number, gpu.pci_address,
                                    gpu.kind(), as_ranges(cores), numa_node);
  if (!is_near(locality, cores)) {
    binding.warning = fmt::format(
        "the GPU is attached to cores {}, but the rank runs on {}, which slows offload; ask for "
        "cores beside the GPUs, as with sbatch --gpus-per-node=N --gres-flags=enforce-binding",
        as_ranges(locality.processors), as_ranges(cores));
  }
  return binding;
}

std::optional<std::string> require_one_kind(const Communicator& world, bool allowed) {
  const std::string own = world.make_together(describe_tuned_kernels);
  const std::string first = world.broadcast(own, 0);
  std::optional<std::string> warning;
  world.together([&] {
    if (own == first) return;
    warning = fmt::format(
        "the kind of processor is not the same as on rank 0, so the bits depend on the layout: "
        "expected {}, found {}",
        first, own);
    if (allowed) return;
    throw InputError(*warning +
                     "; ask for one kind, as with sbatch --constraint, or give up the promise with "
                     "--allow-mixed-processors true");
  });
  return warning;
}

}  // namespace lockstep
