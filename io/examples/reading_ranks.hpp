#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/system/shared_bytes.hpp"

namespace lockstep {

/// The ranks that share the reading of data. All of them make the same calls in the same order,
/// and what one of them throws, in a call or between two, all throw. This base is a rank alone.
class ReadingRanks {
 public:
  using Work = std::function<std::string(std::string)>;

  ReadingRanks() = default;
  ReadingRanks(const ReadingRanks&) = delete;
  ReadingRanks& operator=(const ReadingRanks&) = delete;
  virtual ~ReadingRanks() = default;

  static const ReadingRanks& alone() {
    static const ReadingRanks one;
    return one;
  }

  virtual int size() const { return 1; }
  virtual bool is_first() const { return true; }

  /// Only the first rank calls `make`, and all get the result.
  virtual std::string from_first(const std::function<std::string()>& make) const { return make(); }
  /// Gives each of the first rank's `tasks` to the rank of that number, and returns their results
  /// to the first. There is at least one, and none is empty.
  virtual std::vector<std::string> deal(std::vector<std::string> tasks, const Work& work) const {
    tasks.front() = work(std::move(tasks.front()));
    return tasks;
  }
  /// The first rank's `pieces`, end to end, once on each host.
  virtual SharedBytes share(std::deque<std::string> pieces) const {
    return SharedBytes::of(std::move(pieces), false);
  }
};

}  // namespace lockstep
