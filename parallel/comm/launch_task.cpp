#include "parallel/comm/launch_task.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace lockstep {
namespace {

std::string text_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

int number_in(const char* variable) { return std::max(std::atoi(text_in(variable).c_str()), 0); }

struct LauncherVariables {
  const char* name;
  const char* task;
  const char* tasks = "";
};

// Launchers start their daemons with srun, and the tasks inherit what that set, so Slurm is late.
constexpr auto known_launchers = std::to_array<LauncherVariables>(
    {{"Open MPI's mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
     {"MVAPICH's launcher", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
     {"a PMI launcher", "PMI_RANK", "PMI_SIZE"},
     {"a PMI launcher", "PMI_ID"},
     {"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
     {"Cray's launcher", "PALS_RANKID"},
     {"Cray's launcher", "ALPS_APP_PE"},
     {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
     {"a PMIx launcher", "PMIX_RANK"}});

}  // namespace

LaunchTask LaunchTask::of_this_process() {
  for (const LauncherVariables& known : known_launchers) {
    LaunchTask found{known.name, number_in(known.task), number_in(known.tasks)};
    if (found.launcher == "Slurm" && found.count == 0) {
      // A batch shell is task 0 of the whole allocation, and may well run one rank.
      if (found.number == 0) continue;
      found.count = number_in("SLURM_NTASKS");
    }
    if (found.count > 0 || !text_in(known.task).empty()) return found;
  }
  return {};
}

std::string LaunchTask::launch_name() {
  return fmt::format("{} {}.{} {}", text_in("PMIX_NAMESPACE"), text_in("SLURM_JOB_ID"),
                     text_in("SLURM_STEP_ID"), text_in("PMI_JOBID"));
}

bool LaunchTask::repeats_earlier_task(std::span<const std::string> command_line) {
  const auto last_part = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  return number_in("OMPI_COMM_WORLD_LOCAL_RANK") > 0 && number_in("OMPI_NUM_APP_CTX") == 1 &&
         last_part(text_in("OMPI_COMMAND")) == last_part(command_line.front()) &&
         text_in("OMPI_ARGV") == fmt::format("{}", fmt::join(command_line.subspan(1), " "));
}

}  // namespace lockstep
