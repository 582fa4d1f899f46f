#pragma once

#include "parallel/engine/rank_context.hpp"
#include "parallel/self_test/findings.hpp"

/// What a job tries before it allocates its engine. It all runs on seeded values, in less memory
/// than the engine will take.
namespace lockstep::self_test {

/// The micro-batches that a workload will have.
struct Usage {
  struct Generation {
    Index sequences = 0;
    Index longest_prompt = 0;
    Index longest = 0;  ///< Of a prompt together with what follows it.
  };

  /// Of each data set. If the workload trains, it does so on the first.
  std::vector<BatchSize> largest_batches;
  std::optional<Generation> generation = {};
};

/// Does not communicate. Tries each tuned kernel that the model will call, against its portable
/// twin and against itself, and the device's update against the host's. Throws a `Fault`.
Findings test_kernels(const ExecSpace& space, const Kernels& tuned, const Workload& work,
                      const Placement& placement, const Usage& usage);

/// Collective. Returns what arrived wrong on this rank, if anything did. Any error but an
/// `AgreedError` must end the job.
std::optional<std::string> test_collectives(const ExecSpace& space, const Topology& topology,
                                            Collectives& collectives, const Model& model);

}  // namespace lockstep::self_test
