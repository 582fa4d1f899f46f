#include "parallel/comm/watchdog.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "model/core/processors.hpp"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds tick_length{100};
constexpr Index ticks_to_answer = 30;
constexpr Index ticks_to_deny_death = 10;
/// The estimate of a step rests on round figures for the hardware.
constexpr double steps_in_a_timeout = 4;
std::atomic<Watchdog::Seconds> expected_step{};

enum Kind { stop, where_are_you, here, ending, broken };

/// One per process, like MPI: whichever thread communicates, the whole rank waits for it.
struct Activity {
  std::mutex mutex;
  const char* collective = nullptr;
  int depth = 0;
  Index progress = 0;
} activity;

std::pair<const char*, Index> current_activity() {
  const std::lock_guard lock(activity.mutex);
  return {activity.collective, activity.progress};
}

/// Such as "rank 3" or "ranks 0-2, 5".
std::string name_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

}  // namespace

InCollective::InCollective(const char* name) {
  const std::lock_guard lock(activity.mutex);
  if (activity.depth++ == 0) activity.collective = name;
  ++activity.progress;
}

InCollective::~InCollective() {
  const std::lock_guard lock(activity.mutex);
  if (--activity.depth == 0) activity.collective = nullptr;
  ++activity.progress;
}

Watchdog::Watchdog(const Communicator& world, Duties duties)
    : world_(world), duties_(std::move(duties)), lifeline_(world) {
  thread_ = start_helper_thread([this, closing = closing_.get_future().share()] {
    while (closing.wait_for(tick_length) != std::future_status::ready) tick();
  });
}

Watchdog::~Watchdog() {
  world_.lowest(0);  // A rank may still hang on its way here.
  closing_.set_value();
  thread_.join();
  mailbox_.drain(world_);
}

void Watchdog::tick() {
  while (const std::optional<Mailbox::Note> note = mailbox_.receive()) take(*note);
  if (duties_.wants_to_stop()) pass_on_stop();
  watch_next_rank();
  watch_own_rank();
}

void Watchdog::send_to_others(int kind) {
  for (int to = 0; to < world_.size(); ++to) {
    if (to != world_.rank() && !mailbox_.send(to, kind)) return;
  }
}

// Through rank 0, since a signal often reaches all ranks at once.
void Watchdog::pass_on_stop() {
  if (std::exchange(stop_passed_on_, true)) return;
  duties_.on_stop();
  if (world_.rank() == 0) return send_to_others(stop);
  mailbox_.send(0, stop);
}

void Watchdog::let_launcher_go() {
  launcher_.let_go();
  if (!job_is_broken_.exchange(true)) send_to_others(broken);
}

void Watchdog::take(const Mailbox::Note& note) {
  if (note.kind == stop) return pass_on_stop();
  if (note.kind == broken) {
    job_is_broken_ = true;
    return launcher_.let_go();
  }
  if (note.kind == ending) {
    next_is_ending_ = true;
    return;
  }
  if (note.kind == here) {
    answers_[note.from] = note.text.data();
    if (note.from == lifeline_.next_rank()) lifeline_broken_.reset();
    return;
  }
  const char* collective = current_activity().first;
  mailbox_.send(note.from, here, collective != nullptr ? collective : "");
  // Of the ranks that ask at once, the lowest reports.
  if (roll_call_ && note.from > world_.rank()) return;
  roll_call_.reset();
  yielding_ = 3 * ticks_to_answer;
}

// A firewall can break a connection too, so the rank gets a chance to answer.
void Watchdog::watch_next_rank() {
  if (lifeline_.has_broken()) {
    lifeline_broken_ = 0;
    mailbox_.send(lifeline_.next_rank(), where_are_you);
  }
  if (!lifeline_broken_) return;
  const Ticks silence = ++*lifeline_broken_;
  if (silence == ticks_to_deny_death / 2) {
    mailbox_.send((world_.rank() + world_.size() - 1) % world_.size(), ending);
    let_launcher_go();
  } else if (silence == ticks_to_deny_death) {
    duties_.on_death(next_is_ending_ ? ""
                                     : fmt::format("rank {} on {} has died", lifeline_.next_rank(),
                                                   lifeline_.next_host()));
  }
}

void Watchdog::watch_own_rank() {
  const auto [collective, progress] = current_activity();
  if (yielding_ > 0) --yielding_;
  if (collective == nullptr || std::exchange(progress_seen_, progress) != progress) {
    waited_ = 0;
    roll_call_.reset();
    return;
  }
  if (++waited_ * tick_length < timeout() || yielding_ > 0) return;
  if (!roll_call_) {
    roll_call_ = 0;
    answers_ = {{world_.rank(), collective}};
    send_to_others(where_are_you);
  } else if (++*roll_call_ == ticks_to_answer || std::ssize(answers_) == world_.size()) {
    roll_call_.reset();
    yielding_ = ticks_to_answer;
    let_launcher_go();
    duties_.on_hang(report(collective));
  }
}

void Watchdog::expect_steps_of(Seconds step) { expected_step = step; }

Watchdog::Seconds Watchdog::timeout() const {
  const Seconds given = timeout_;
  return given.count() > 0 ? given
                           : std::max(usual_timeout, steps_in_a_timeout * expected_step.load());
}

std::string Watchdog::report(const char* collective) const {
  std::vector<int> silent;
  std::vector<int> absent;
  std::map<std::string, std::vector<int>> waiting;
  for (int rank = 0; rank < world_.size(); ++rank) {
    const auto answer = answers_.find(rank);
    if (answer == answers_.end()) {
      silent.push_back(rank);
    } else {
      (answer->second.empty() ? absent : waiting[answer->second]).push_back(rank);
    }
  }
  std::vector<std::string> findings;
  if (!silent.empty()) {
    findings.push_back("no answer from " + name_ranks(silent) + " (stopped, dead or cut off)");
  }
  if (!absent.empty()) {
    findings.push_back("waiting for " + name_ranks(absent) + " (still computing or in file I/O)");
  }
  for (const auto& [name, ranks] : waiting) {
    findings.push_back(fmt::format("{} in {}", name_ranks(ranks), name));
  }
  return fmt::format("rank {} has hung for {:.0f} s in {}: {}", world_.rank(),
                     Seconds(waited_ * tick_length).count(), collective, fmt::join(findings, "; "));
}

}  // namespace lockstep
