#pragma once

#include <string>
#include <vector>

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// The host of each rank, as rank 0 knows them.
class Hosts {
 public:
  /// Collective.
  explicit Hosts(const Communicator& world);

  /// Such as "ranks 0, 1 on node07 and rank 2 on node08"; a long list is cut.
  std::string describe(const std::vector<int>& ranks) const;
  /// Each once.
  std::vector<std::string> names() const;

 private:
  std::vector<std::string> by_rank_;
};

}  // namespace lockstep
