#include "app/report/run_list.hpp"

#include <algorithm>
#include <cstring>

#include "io/run/trainer_state.hpp"

namespace lockstep {
namespace {

bool holds_logs(const Path& folder) {
  return is_present(folder / "metrics.jsonl") || is_present(folder / "identity.json");
}

/// `lockstep-sweep` leaves this file in the folder of each of its runs.
bool is_of_sweep(const Path& folder) { return is_present(folder / "setting.txt"); }

/// Itself, unless it is only a folder around runs.
std::vector<Path> runs_at(const Path& path) {
  if (path.empty() || holds_logs(path) || is_present(path / TrainerState::file_name)) return {path};
  std::vector<Path> found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(path, unreadable)) {
    if (holds_logs(entry) || is_of_sweep(entry)) found.push_back(entry);
  }
  std::ranges::sort(found, [](const Path& one, const Path& other) {
    return strverscmp(one.c_str(), other.c_str()) < 0;
  });
  return found.empty() ? std::vector{path} : found;
}

RecordedRun read_or_await(const Path& path) {
  if (path.empty() || !is_of_sweep(path) || is_present(path / "identity.json"))
    return RecordedRun::read(path);
  RecordedRun awaited;
  awaited.path = path;
  return awaited;
}

void shorten_names(std::vector<RecordedRun>& runs) {
  std::vector<std::vector<std::string>> backwards;
  for (const RecordedRun& run : runs) {
    const Path whole = (absolute(run.path) / "").lexically_normal().parent_path();
    std::ranges::reverse(backwards.emplace_back(whole.begin(), whole.end()));
  }
  for (std::size_t at = 0; at < runs.size(); ++at) {
    const std::vector<std::string>& own = backwards[at];
    std::ptrdiff_t shared = 0;
    for (const std::vector<std::string>& other : backwards) {
      if (other != own)
        shared = std::max(shared, std::ranges::mismatch(own, other).in1 - own.begin());
    }
    Path name;
    for (std::ptrdiff_t part = std::min(shared, std::ssize(own) - 1); part >= 0; --part)
      name /= own[part];
    runs[at].name = name;
  }
}

}  // namespace

std::vector<RecordedRun> read_runs(const std::vector<std::string>& paths) {
  std::vector<RecordedRun> runs;
  for (const std::string& typed : paths) {
    for (const Path& path : runs_at(typed)) runs.push_back(read_or_await(path));
  }
  shorten_names(runs);
  return runs;
}

}  // namespace lockstep
