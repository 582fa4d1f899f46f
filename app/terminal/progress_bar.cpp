#include "app/terminal/progress_bar.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "app/terminal/figures.hpp"
#include "app/terminal/terminal.hpp"
#include "parallel/engine/waits.hpp"

namespace lockstep {
namespace {

struct BarLine {
  std::atomic<bool> is_on = false;
  std::mutex mutex;
  std::vector<const ProgressBar*> bars;
  bool is_drawn = false;
  std::chrono::steady_clock::time_point drawn_at;
} bar_line;

// The cursor stays at the start, so that a line which a launcher forwards late overwrites the bar.
void write_bar_line(const std::string& text) {
  if (text.empty() && !bar_line.is_drawn) return;
  std::fputs(("\r" + text.substr(0, terminal_columns() - 1) + "\x1b[K\r").c_str(), stderr);
  bar_line.is_drawn = !text.empty();
}

}  // namespace

void ProgressBar::turn_on() { bar_line.is_on = true; }

bool ProgressBar::has_terminal() {
  const char* kind = std::getenv("TERM");
  if (kind != nullptr && kind == std::string_view("dumb")) return false;
  return is_terminal(STDERR_FILENO);
}

ProgressBar::ProgressBar(std::string label, Index total, Index done)
    : label_(std::move(label)),
      total_(total),
      done_at_start_(done),
      done_(done),
      start_(std::chrono::steady_clock::now()) {
  const Hidden hidden;
  bar_line.bars.push_back(this);
}

ProgressBar::~ProgressBar() {
  const Hidden hidden;
  std::erase(bar_line.bars, this);
}

void ProgressBar::advance(Index count, std::string note) {
  if (!bar_line.is_on) return;
  const std::lock_guard lock(bar_line.mutex);
  done_ += count;
  note_ = std::move(note);
  if (seconds_since(bar_line.drawn_at) > 0.1) draw_all();
}

std::string ProgressBar::text(bool in_full) const {
  if (total_ == 0) return label_;
  const Index done = std::min(done_, total_);
  const double share = static_cast<double>(done) / static_cast<double>(total_);
  const int percent = static_cast<int>(100 * share);
  if (!in_full) return fmt::format("{} {}%", label_, percent);
  const std::string filled(static_cast<std::size_t>(10 * share), '#');
  std::string line = fmt::format("{} [{:.<10}] {}", label_, filled,
                                 note_.empty() ? fmt::format("{}%", percent) : note_);
  if (done <= done_at_start_) return line;
  const double each = seconds_since(start_) / static_cast<double>(done - done_at_start_);
  return line + ", " + as_clock_time(each * static_cast<double>(total_ - done)) + " left";
}

void ProgressBar::draw_all() {
  if (!bar_line.is_on) return;
  std::string line;
  for (const ProgressBar* bar : bar_line.bars) {
    line += line.empty() ? bar->text(true) : "; " + bar->text(false);
  }
  write_bar_line(line);
  bar_line.drawn_at = std::chrono::steady_clock::now();
}

ProgressBar::Hidden::Hidden() : lock_(bar_line.mutex) { write_bar_line(""); }

ProgressBar::Hidden::~Hidden() { draw_all(); }

}  // namespace lockstep
