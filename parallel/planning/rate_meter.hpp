#pragma once

#include <string>

#include "parallel/planning/cost_model.hpp"

namespace lockstep {

/// Measures the rates of one CPU rank on this machine, each in about a second or less and in a few
/// hundred megabytes. It starts Kokkos, and needs no MPI.
class RateMeter {
 public:
  /// The machine has so many `processors` for all the ranks of a node.
  RateMeter(const Resources& resources, int processors);

  /// By the host's update, on the cores of all the node's ranks at once.
  double memory(const Model& model) const;

  /// Whether one of its blocks is small enough to run.
  static bool can_run(const Model& model);
  /// By both passes through some of the model's blocks, while the other ranks' cores are kept busy.
  /// The integer sums, which the cost model counts at the `memory_rate`, are taken out.
  double compute(const Model& model, DType dtype, const PassLoad& pass, double memory_rate) const;

  /// By reading and writing at once, as a run does, in a file with no name.
  double disk(const std::string& folder) const;

 private:
  int node_ranks_;
  int node_cores_;  ///< Those that the node's ranks use between them.
  int own_cores_;
  Device device_;
};

}  // namespace lockstep
