#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>

#include "model/core/numbers.hpp"

namespace lockstep::test {

/// While it lives, the process may take this much more memory and processor time. Past the first
/// an allocation throws, and past the second the process dies.
class Capped {
 public:
  explicit Capped(Index mebibytes = 512, Index seconds = 20) {
    Index pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    memory_ = lower(RLIMIT_AS, pages * getpagesize() + (mebibytes << 20));
    time_ = lower(RLIMIT_CPU, std::clock() / CLOCKS_PER_SEC + seconds);
  }
  Capped(const Capped&) = delete;
  Capped& operator=(const Capped&) = delete;
  ~Capped() {
    setrlimit(RLIMIT_AS, &memory_);
    setrlimit(RLIMIT_CPU, &time_);
  }

 private:
  static rlimit lower(int resource, rlim_t limit) {
    rlimit before{};
    getrlimit(resource, &before);
    const rlimit capped{std::min(limit, before.rlim_max), before.rlim_max};
    setrlimit(resource, &capped);
    return before;
  }

  rlimit memory_{};
  rlimit time_{};
};

}  // namespace lockstep::test
