#include "app/launch.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "app/version.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {
namespace {

int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? 0 : std::atoi(value);
}

/// How many tasks srun started along with this one; 0 if it was not srun that started it.
int tasks_of_slurm_step() {
  // mpirun starts its daemons with srun, and its ranks inherit what that set.
  if (number_in("OMPI_COMM_WORLD_SIZE") > 0) return 0;
  if (const int tasks = number_in("SLURM_STEP_NUM_TASKS"); tasks > 0) return tasks;
  // A batch shell is task 0 of the whole allocation, and may well run one rank.
  return number_in("SLURM_PROCID") > 0 ? number_in("SLURM_NTASKS") : 0;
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
    if (const int tasks = tasks_of_slurm_step(); tasks > 1 && world.size() == 1) {
      throw InputError(fmt::format(
          "Slurm started {} tasks, but MPI sees 1, so each would run alone; use srun --mpi=pmix, "
          "or another plugin of 'srun --mpi=list' that this MPI was built for",
          tasks));
    }
    if (build_name() != first) {
      throw InputError(fmt::format("the build is not the same as on rank 0: expected {}, found {}",
                                   first, build_name()));
    }
  });
}

}  // namespace lockstep
