#include "app/job/nccl_obstacle.hpp"

#include <fmt/core.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace lockstep {
namespace {

/// A job reports the first that any of its ranks meets.
enum class Obstacle { shared_slice, shared_gpu, separate_slices, fenced_gpus, none };

/// A bit for each GPU whose device file this process may open. A cgroup or a container takes that
/// away, and CUDA_VISIBLE_DEVICES does not.
std::uint64_t permitted_gpus() {
  std::uint64_t bits = 0;
  for (int minor = 0; minor < 64; ++minor) {
    const std::string file = fmt::format("/dev/nvidia{}", minor);
    if (access(file.c_str(), R_OK | W_OK) == 0) bits |= std::uint64_t{1} << minor;
  }
  return bits;
}

/// What decides whether NCCL can connect a rank with another of its node.
nlohmann::json seat_of(const Gpu& gpu) {
  const char* host = std::getenv("NCCL_HOSTID");
  return {{"host", host == nullptr ? "" : host},
          {"bus", gpu.pci_address},
          {"uuid", gpu.uuid},
          {"permitted", permitted_gpus()}};
}

// NCCL 2.28 tells GPUs apart by their bus ids, which the MIG slices of one GPU share. It also maps
// the memory of a GPU that it cannot see, and that fails if the process may not open the GPU.
Obstacle obstacle_between(const nlohmann::json& own, const nlohmann::json& other, bool is_slice,
                          const std::vector<Gpu>& visible) {
  // To NCCL, ranks with different values of NCCL_HOSTID are on different hosts.
  if (own["host"] != other["host"]) return Obstacle::none;
  if (own["uuid"] == other["uuid"]) return is_slice ? Obstacle::shared_slice : Obstacle::shared_gpu;
  if (own["bus"] == other["bus"]) return Obstacle::separate_slices;
  const bool is_seen =
      std::ranges::count(visible, other["bus"].get<std::string>(), &Gpu::pci_address) > 0;
  if (is_seen || own["permitted"] == other["permitted"]) return Obstacle::none;
  return is_slice ? Obstacle::separate_slices : Obstacle::fenced_gpus;
}

std::optional<std::string> warning_about(Obstacle obstacle) {
  const auto explain = [](const char* cause, const char* remedy) {
    return fmt::format("{}, so weights and gradients go through MPI and host memory; for speed, {}",
                       cause, remedy);
  };
  switch (obstacle) {
    case Obstacle::shared_slice:
      return explain("ranks share a MIG slice, which NCCL refuses",
                     "use whole GPUs, or give each rank its own slice in CUDA_VISIBLE_DEVICES");
    case Obstacle::shared_gpu:
      return explain("ranks share a GPU, which NCCL refuses", "start one rank for each GPU");
    case Obstacle::separate_slices:
      return explain("ranks are on MIG slices that NCCL cannot connect", "use whole GPUs");
    case Obstacle::fenced_gpus:
      return explain("the ranks of a node may not open each other's GPUs, which NCCL needs",
                     "ask Slurm for --gpus-per-node and not --gpus-per-task, and give srun "
                     "--gpu-bind=none");
    case Obstacle::none: break;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> from_each_rank(const Communicator& ranks, const std::string& own) {
  std::vector<std::string> all(ranks.size());
  for (int rank = 0; rank < ranks.size(); ++rank) all[rank] = ranks.broadcast(own, rank);
  return all;
}

std::optional<std::string> find_nccl_obstacle(const Communicator& world, const Communicator& node,
                                              const Gpu& own, const std::vector<Gpu>& visible) {
  const nlohmann::json seat = seat_of(own);
  const std::vector<std::string> seats = from_each_rank(node, seat.dump());
  const bool is_slice = own.name.find(" MIG ") != std::string::npos;
  Obstacle first = Obstacle::none;
  for (int rank = 0; rank < node.size(); ++rank) {
    if (rank == node.rank()) continue;
    first = std::min(first,
                     obstacle_between(seat, nlohmann::json::parse(seats[rank]), is_slice, visible));
  }
  return warning_about(static_cast<Obstacle>(world.lowest(static_cast<std::int64_t>(first))));
}

}  // namespace lockstep
