#include "app/commands/shared_output.hpp"

#include <fmt/core.h>

#include <chrono>
#include <thread>

#include "io/checkpoint/manifest.hpp"
#include "io/system/folder_lock.hpp"
#include "parallel/comm/launch_task.hpp"

namespace lockstep {
namespace {

/// A task's stay in the folder where those with one `out` meet.
class Meeting {
 public:
  Meeting(Path folder, const LaunchTask& task)
      : folder_(std::move(folder)), token_(random_token()), tasks_(task.count) {
    make_folder(folder_);
    write_new_file(folder_ / ("present-" + token_), "");
  }
  Meeting(const Meeting&) = delete;
  Meeting& operator=(const Meeting&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory
  ~Meeting() {
    std::error_code ignored;
    rename(folder_ / ("present-" + token_), folder_ / ("gone-" + token_), ignored);
    if (!clears_up_) return;
    // A task that was killed stays present for ever.
    const auto last_call = Clock::now() + 6 * lateness;
    while (expects_others() && Clock::now() < last_call) std::this_thread::sleep_for(pause);
    remove_all(folder_, ignored);
  }

  /// Runs `work` in its turn, unless some task has left this `receipt` by then.
  void do_once(const std::string& receipt, const std::function<void()>& work) {
    std::optional<FolderLock> turn;
    while (!turn && !is_present(folder_ / receipt)) {
      try {
        turn.emplace(folder_, FolderLock::Timing{});
      } catch (const InputError&) {
        std::this_thread::sleep_for(pause);
      }
    }
    if (is_present(folder_ / receipt)) return;
    clears_up_ = true;
    work();
    File::update(folder_ / receipt);
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds pause{50};
  /// How far apart a launcher may start its tasks.
  static constexpr std::chrono::seconds lateness{5};

  bool expects_others() const {
    std::error_code cleared;
    int gone = 0;
    for (std::filesystem::directory_iterator entry(folder_, cleared), end; entry != end;
         entry.increment(cleared)) {
      const std::string name = entry->path().filename();
      if (name.starts_with("present-")) return true;
      if (name.starts_with("gone-")) ++gone;
    }
    return !cleared && gone != tasks_ && Clock::now() < arrival_ + lateness;
  }

  Path folder_;
  std::string token_;
  int tasks_;
  Clock::time_point arrival_ = Clock::now();
  bool clears_up_ = false;
};

}  // namespace

void write_once_among_tasks(const Path& out, const std::string& request,
                            const std::function<void()>& write) {
  const LaunchTask task = LaunchTask::of_this_process();
  if (!task.may_have_siblings()) return write();
  Path target = absolute(out).lexically_normal();
  if (!target.has_filename()) target = target.parent_path();
  const auto hashed = [](const std::string& text) { return in_hex(checksum_of(text)); };
  Meeting meeting(target.parent_path() / (".lockstep-tasks-" + hashed(target.filename())), task);
  const std::string place = std::filesystem::current_path();
  meeting.do_once(
      "done-" + hashed(fmt::format("{}\n{}\n{}", LaunchTask::launch_name(), place, request)),
      write);
}

}  // namespace lockstep
