#pragma once

#include "model/kernels/gpu/team.hpp"

namespace lockstep::gpu {

/// A worker of a team in which each warp has a row of its own.
struct RowWorker {
  static constexpr int rows_per_team = workers / warp;

  Index row;
  int lane;
  int first;  ///< The first worker of its warp.

  LOCKSTEP_INLINE RowWorker(Index team, int worker)
      : row(team * rows_per_team + worker / warp), lane(worker % warp), first(worker - lane) {}

  // Both take what each worker of the warp has left in an earlier step.
  LOCKSTEP_INLINE float sum_of(const Array<float, workers>& parts) const {
    float sum = 0;
    for (int i = 0; i < warp; ++i) sum += parts[first + i];
    return sum;
  }

  template <class Number>
  LOCKSTEP_INLINE Number highest_of(const Array<Number, workers>& parts) const {
    Number highest = parts[first];
    for (int i = 1; i < warp; ++i) {
      if (parts[first + i] > highest) highest = parts[first + i];
    }
    return highest;
  }
};

/// Runs `body(RowWorker, worker)` as one step, for the warps whose rows exist.
template <class Shared, class Body>
LOCKSTEP_INLINE void step_on_rows(const Team<Shared>& team, Index rows, const Body& body) {
  team.step([&](int worker) {
    const RowWorker own(team.number(), worker);
    if (own.row < rows) body(own, worker);
  });
}

template <class Kernel>
void for_each_warp_row(const ExecSpace& space, const char* label, Index rows,
                       const Kernel& kernel) {
  for_each_team(space, label, ceil_div(rows, RowWorker::rows_per_team), kernel);
}

}  // namespace lockstep::gpu
