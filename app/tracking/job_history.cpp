#include "app/tracking/job_history.hpp"

#include <fmt/core.h>

#include <cmath>
#include <ctime>

#include "app/inputs/identity.hpp"
#include "io/run/run_folder.hpp"

namespace lockstep {
namespace {

std::string as_parameter(const Json& value) {
  return value.is_string() || value.is_null() ? IdentityChange::shown(value) : value.dump();
}

}  // namespace

JobHistory::JobHistory(const Path& folder) {
  const RunRecord record = RunRecord::read(folder);
  jobs_ = record.jobs;
  if (jobs_.empty()) jobs_.push_back(Json::object());
  key_ = in_hex(checksum_of(canonical(folder).string() + jobs_.front().dump()));
  for (Index job = 1; job <= count(); ++job) {
    jobs_[job - 1].emplace("identity", record.identity);
    const Index first = after_step(job) + 1;
    job_by_first_step_.erase(job_by_first_step_.lower_bound(first), job_by_first_step_.end());
    job_by_first_step_[first] = job;
  }
}

JobHistory::Texts JobHistory::parameters(Index first) const {
  Texts texts;
  first = std::min(first, count());
  for (const auto& option : identity(first).at("recipe").items())
    texts[option.key()] = as_parameter(option.value());
  for (Index job = first + 1; job <= count(); ++job) {
    const auto add = [&](const std::string& name, const Json& value) {
      texts[fmt::format("{}.from_job_{}", name, job)] = as_parameter(value);
    };
    const std::vector<IdentityChange> changes = changes_between(identity(job - 1), identity(job));
    for (const IdentityChange& change : changes) {
      // Other contents are a change of the option that names the files.
      const Json value = field_of(identity(job).at("recipe"), change.name);
      if (change.part == "recipe") add(change.name, change.now);
      if (change.part == "fingerprints" && !value.is_null()) add(change.name, value);
    }
  }
  return texts;
}

std::string JobHistory::describe(Index job, Index tracked_step) const {
  OrderedJson line{{"after_step", after_step(job)}};
  if (after_step(job) < tracked_step) {
    line["note"] = fmt::format(
        "It takes the steps after {} again. Up to step {}, the points are those of an earlier job",
        after_step(job), tracked_step);
  }
  if (job_line(job).contains("from")) line["from"] = job_line(job).at("from");
  if (job > 1) line["changes"] = differences(identity(job - 1), identity(job));
  for (const char* name : {"started", "build", "processor", "ranks", "layout", "hosts"})
    line[name] = field_of(job_line(job), name);
  return line.dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool JobHistory::outdates(Index job, Index tracked_step) const {
  return job > 1 && after_step(job) < std::max<Index>(tracked_step, 1) &&
         !changes_between(identity(job - 1), identity(job)).empty();
}

Index JobHistory::started(Index job) const {
  std::tm parts{};
  const std::string text = job_line(job).value("started", "");
  return strptime(text.c_str(), "%FT%TZ", &parts) == nullptr ? 0 : Index{timegm(&parts)} * 1000;
}

Index JobHistory::advance_clock(const LogLine& step) {
  if (const auto later = job_by_first_step_.upper_bound(step.step);
      later != job_by_first_step_.begin() && std::prev(later)->second != clock_job_) {
    clock_job_ = std::prev(later)->second;
    clock_seconds_ = 0;
  }
  for (const auto& [name, value] : step.numbers) {
    if (name == "seconds") clock_seconds_ += value;
  }
  return clock();
}

Index JobHistory::clock() const {
  return started(clock_job_) + std::llround(clock_seconds_ * 1000);
}

}  // namespace lockstep
