#pragma once

#include <string>
#include <vector>

#include "parallel/engine/placement.hpp"
#include "parallel/engine/waits.hpp"

namespace lockstep {

struct RankEffort {
  std::string name;  ///< Such as "rank 3 on node07".
  Index tokens = 0;
  double seconds = 0;  ///< Outside its waits for other ranks.
};

/// Where the time of a job's steps went.
struct JobTimes {
  Seconds spent;  ///< The mean over ranks.
  std::vector<RankEffort> ranks;
  Placement placement;
  Index micro_batches = 1;  ///< In a full step.
  bool is_cut_by_tokens = false;
};

/// Such as "compute 81%, disk 19%".
std::string describe_shares(const Seconds& spent);

/// The longest wait, if it takes a tenth of the time, or else the computing; and what would ease
/// it.
std::string describe_bottleneck(const JobTimes& times);

}  // namespace lockstep
