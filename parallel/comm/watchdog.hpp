#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <thread>

#include "parallel/comm/launcher.hpp"
#include "parallel/comm/lifeline.hpp"
#include "parallel/comm/mailbox.hpp"

namespace lockstep {

/// Tells the watchdog that this rank depends on others for as long as it exists. Of nested ones,
/// the outermost gives the name.
class InCollective {
 public:
  explicit InCollective(const char* name);
  InCollective(const InCollective&) = delete;
  InCollective& operator=(const InCollective&) = delete;
  ~InCollective();
};

/// A thread on each rank that stays in touch with the others whatever their ranks are doing.
///
/// When its rank has been in one collective for too long, it asks all ranks where they are, and
/// reports those that are not in a collective or do not answer. It also reports the death of the
/// next rank, passes on a request to stop, and holds the launcher only while all ranks can save.
class Watchdog {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds usual_timeout{1800};

  struct Duties {
    /// These get a report on one rank, and should end the job. A death that only follows from
    /// another has an empty report.
    std::function<void(const std::string&)> on_hang;
    std::function<void(const std::string&)> on_death;
    /// Once the first is true on any rank, the second is called on all.
    std::function<bool()> wants_to_stop;
    std::function<void()> on_stop;
  };

  /// The constructor and the destructor are collective.
  Watchdog(const Communicator& world, Duties duties);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  void set_timeout(Seconds timeout) { timeout_ = timeout; }
  /// A rank with nothing to compute may wait for a whole step. So unless a timeout was set, it
  /// is at least a few such steps.
  static void expect_steps_of(Seconds step);
  Seconds timeout() const;
  /// Must precede `MpiSession::abort`, which needs the launcher.
  void let_launcher_go();

 private:
  /// Time on this thread's clock is a count of ticks, so a job that was suspended has not hung.
  using Ticks = Index;

  void tick();
  void take(const Mailbox::Note& note);
  void pass_on_stop();
  void watch_own_rank();
  void watch_next_rank();
  void send_to_others(int kind);
  std::string report(const char* collective) const;

  const Communicator& world_;
  Duties duties_;
  Launcher launcher_;
  Mailbox mailbox_;
  Lifeline lifeline_;
  std::optional<Ticks> lifeline_broken_;
  std::atomic<Seconds> timeout_{};  ///< Zero if none was set.
  bool next_is_ending_ = false;
  bool stop_passed_on_ = false;
  std::atomic<bool> job_is_broken_ = false;
  Index progress_seen_ = 0;
  Ticks waited_ = 0;
  Ticks yielding_ = 0;                  ///< Left for another rank to make its report.
  std::optional<Ticks> roll_call_;      ///< How long ago this rank asked.
  std::map<int, std::string> answers_;  ///< By rank: its collective, or nothing.
  std::promise<void> closing_;
  std::thread thread_;
};

}  // namespace lockstep
