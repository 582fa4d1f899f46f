#include "app/tracking/delivery.hpp"

#include <fmt/core.h>

#include <cctype>
#include <utility>

#include "io/checkpoint/manifest.hpp"

namespace lockstep {
namespace {

// The server takes 1,000 points or 100 texts in a request, and a megabyte.
constexpr std::size_t points_per_request = 1000;
constexpr std::size_t texts_per_request = 30;

/// Files lend their names to metrics, and one name that the server refuses would hold up the rest.
/// It wants a plain relative path of at most 250 characters.
std::string as_metric_name(const std::string& name) {
  std::string plain = name.substr(0, 240);
  for (std::size_t i = 0; i < plain.size(); ++i) {
    char& character = plain[i];
    const bool starts_part = i == 0 || plain[i - 1] == '/';
    const bool is_allowed = std::isalnum(static_cast<unsigned char>(character)) != 0 ||
                            character == ' ' || character == '-' ||
                            (character == '.' && !starts_part) ||
                            (character == '/' && !starts_part && i + 1 < plain.size());
    if (!is_allowed) character = '_';
  }
  return plain == name ? name : plain + "-" + in_hex(checksum_of(name)).substr(0, 8);
}

}  // namespace

Delivery::Delivery(MlflowClient& client, const Path& folder)
    : client_(client),
      jobs_(folder),
      finder_(client, folder, jobs_),
      run_(finder_.find_or_create()),
      logs_(folder) {
  send_texts("params", jobs_.parameters(run_.first_job()), run_.parameters);
  JobHistory::Texts tags;
  for (Index job = 1; job <= jobs_.count(); ++job)
    tags[TrackedRun::tag_of_job(job)] = jobs_.describe(job, run_.last_step());
  send_texts("tags", tags, run_.tags);
}

std::string Delivery::page() const {
  return fmt::format("{}/#/experiments/{}/runs/{}", client_.settings().server, run_.experiment,
                     run_.id);
}

void Delivery::send_texts(const char* kind, JobHistory::Texts wanted,
                          const JobHistory::Texts& present) {
  for (const auto& [key, value] : present) wanted.erase(key);
  while (!wanted.empty()) {
    JobHistory::Texts some;
    while (!wanted.empty() && some.size() < texts_per_request)
      some.insert(wanted.extract(wanted.begin()));
    client_.post("runs/log-batch", {{"run_id", run_.id}, {kind, as_key_values(some)}});
  }
}

void Delivery::mark_as_running() {
  if (run_.status != "RUNNING")
    client_.post("runs/update", {{"run_id", run_.id}, {"status", "RUNNING"}});
}

void Delivery::send_new_points() {
  Json points = Json::array();
  while (const std::optional<LogFollower::Entry> entry = logs_.next()) {
    client_.throw_if_cancelled();
    const LogLine& line = entry->line;
    const Index time = entry->is_evaluation ? jobs_.clock() : jobs_.advance_clock(line);
    for (const auto& [name, value] : line.numbers) {
      const std::string key = as_metric_name(curve_name(name, entry->is_evaluation));
      const auto sent = run_.last_steps.find(key);
      if (sent != run_.last_steps.end() && line.step <= sent->second) continue;
      points.push_back({{"key", key}, {"value", value}, {"timestamp", time}, {"step", line.step}});
      if (points.size() == points_per_request) send_points(points);
    }
    if (entry->is_evaluation) continue;
    step_ = line.step;
    digest_ = line.digest;
  }
  if (!points.empty()) send_points(points);
}

void Delivery::send_points(Json& points) {
  client_.post("runs/log-batch",
               {{"run_id", run_.id}, {"metrics", std::exchange(points, Json::array())}});
}

void Delivery::close(const char* status) {
  send_new_points();
  const JobHistory::Texts last{{"lockstep.step", std::to_string(step_)},
                               {"lockstep.digest", digest_}};
  send_texts("tags", last, {});
  client_.post("runs/update",
               {{"run_id", run_.id}, {"status", status}, {"end_time", jobs_.clock()}});
  finder_.remove_twins_of(run_);
}

}  // namespace lockstep
