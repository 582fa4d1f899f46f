#include "io/run/log_follower.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {

std::string curve_name(const std::string& name, bool is_evaluation) {
  if (is_evaluation) return "eval/" + name;
  return name.find('/') == std::string::npos ? "train/" + name : name;
}

bool LogFollower::Log::read_more() {
  if (!is_present(path)) return false;
  const File file = File::open(path);
  const Index count = std::min(file.size() - bytes_read, Index{1} << 20);
  if (count <= 0) return false;
  std::string more(count, 0);
  file.read_at(bytes_read, std::as_writable_bytes(std::span(more)));
  bytes_read += count;
  text.erase(0, std::exchange(at, 0));
  text += more;
  return true;
}

void LogFollower::Log::look_ahead() {
  while (!ahead) {
    const std::size_t end = text.find('\n', at);
    if (end != std::string::npos) {
      ahead = LogLine::parse(std::string_view(text).substr(at, end - at));
      at = end + 1;
    } else if (!read_more()) {
      return;
    }
  }
}

std::optional<LogFollower::Entry> LogFollower::next() {
  const Index known_bytes = steps_.bytes_read;
  steps_.look_ahead();
  // An evaluation is written before the next step, so none has come between steps that were read.
  if (!steps_.ahead || steps_.bytes_read > known_bytes) evaluations_.look_ahead();
  const Index reached = steps_.ahead ? steps_.ahead->step - 1 : last_step_;
  if (evaluations_.ahead && evaluations_.ahead->step <= reached) {
    Entry evaluation{std::exchange(evaluations_.ahead, std::nullopt).value(), true};
    evaluations_.look_ahead();
    return evaluation;
  }
  if (!steps_.ahead) return std::nullopt;
  last_step_ = steps_.ahead->step;
  return Entry{std::exchange(steps_.ahead, std::nullopt).value()};
}

}  // namespace lockstep
