#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Shows work on the last line of a terminal for as long as it lives, from any thread. The oldest
/// bar has the line, and later ones a few words at its end.
class ProgressBar {
 public:
  /// Until this is called, bars show nothing.
  static void turn_on();
  /// Whether standard error, or that of the mpirun which forwards it, is a terminal.
  static bool has_terminal();

  /// A `total` of 0 is unknown.
  ProgressBar(std::string label, Index total, Index done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void advance(Index count, std::string note = {});

  /// Keeps the line free for other output.
  class Hidden {
   public:
    Hidden();
    Hidden(const Hidden&) = delete;
    Hidden& operator=(const Hidden&) = delete;
    ~Hidden();

   private:
    std::unique_lock<std::mutex> lock_;
  };

 private:
  static void draw_all();
  std::string text(bool in_full) const;

  std::string label_;
  std::string note_;
  Index total_;
  Index done_at_start_;
  Index done_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace lockstep
