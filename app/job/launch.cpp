#include "app/job/launch.hpp"

#include <fmt/core.h>

#include "app/version.hpp"
#include "io/checkpoint/manifest.hpp"
#include "parallel/comm/launch_task.hpp"

namespace lockstep {
namespace {

/// Each would train alone, on all the data and into the same folder.
void refuse_tasks_that_are_not_joined(const LaunchTask& task) {
  if (task.count <= 1 && task.number == 0) return;
  const std::string own_way = "the mpirun of " + MpiSession::library_version();
  const std::string slurms_way =
      "srun --mpi=pmix, or another plugin of 'srun --mpi=list' that this MPI was built for";
  const bool is_slurm = task.launcher == "Slurm";
  throw InputError(fmt::format(
      "{} started {} tasks, but MPI sees 1, so each would run alone; use {}, or else {}",
      task.launcher, task.count > 1 ? std::to_string(task.count) : "several",
      is_slurm ? slurms_way : own_way, is_slurm ? own_way : slurms_way));
}

std::string hash_of_program() {
  const File program = File::open("/proc/self/exe");
  std::string hash;
  while (program.read_more(Index{1} << 18, hash)) hash = in_hex(checksum_of(hash));
  return hash;
}

}  // namespace

const std::string& build_name() {
  static const std::string name = fmt::format("{} ({})", LOCKSTEP_VERSION, hash_of_program());
  return name;
}

void require_sound_launch(const Communicator& world) {
  const std::string first = world.broadcast(world.make_together([] { return build_name(); }), 0);
  world.together([&] {
    if (world.size() == 1) refuse_tasks_that_are_not_joined(LaunchTask::of_this_process());
    if (build_name() != first) {
      throw InputError(fmt::format("the build is not the same as on rank 0: expected {}, found {}",
                                   first, build_name()));
    }
  });
}

}  // namespace lockstep
