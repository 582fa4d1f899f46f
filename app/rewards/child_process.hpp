#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A user's program, started with no shell, whose three standard streams are pipes to this process.
/// It has a process group of its own, which is killed when this object or this process ends.
class ChildProcess {
 public:
  struct Ending {
    bool is_by_signal;
    int number;  ///< Of the signal, or else the exit status.
  };

  /// An input error if it cannot be started.
  explicit ChildProcess(std::vector<std::string> words);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Closes its input, and gives it a second to end by itself.
  ~ChildProcess();

  /// Waits at most `patience` for a pipe to be ready. Then it takes what it can write off `input`,
  /// and appends what it can read to the other two. Says whether it read anything.
  bool exchange(std::string_view& input, std::string& output, std::string& errors,
                std::chrono::milliseconds patience);
  bool has_closed_output() const { return output_.reader < 0; }
  /// Nothing while it runs.
  std::optional<Ending> ending() const;
  void kill_group() const;

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int reader = -1;
    int writer = -1;
  };

  void spawn(std::vector<std::string>& words);
  void tie_to_this_process() const;

  /// The reader of `input_` stays open here too, so that no write can raise SIGPIPE.
  Pipe input_, output_, errors_, tether_;
  pid_t id_ = 0;
};

}  // namespace lockstep
