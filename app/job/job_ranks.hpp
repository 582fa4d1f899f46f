#pragma once

#include "io/examples/reading_ranks.hpp"
#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// The ranks of a job as they read data together. Every exchange starts with a check for errors,
/// and so does the end of `together`. A rank that has failed goes there, and meets the others at
/// whichever check they come to next.
class JobRanks final : public ReadingRanks {
 public:
  /// `node` holds the ranks that share this one's memory, in their order.
  JobRanks(const Communicator& world, Communicator node) : world_(world), node_(std::move(node)) {}

  /// Like `Communicator::together`, but `action` may communicate through this object.
  void together(const std::function<void()>& action) const;

  int size() const override { return world_.size(); }
  bool is_first() const override { return world_.rank() == 0; }
  std::string from_first(const std::function<std::string()>& make) const override;
  std::vector<std::string> deal(std::vector<std::string> tasks, const Work& work) const override;
  SharedBytes share(std::deque<std::string> pieces) const override;

 private:
  void check(const std::function<void()>& action) const;
  void start_exchange(const char* kind, const std::function<void()>& action) const;

  const Communicator& world_;
  Communicator node_;
  /// The others will come to no check, so an exception can only end the job.
  mutable bool is_exchanging_ = false;
};

}  // namespace lockstep
