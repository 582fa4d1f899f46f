#include "app/tracking/tracked_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

constexpr const char* tracking_file = "mlflow.json";
constexpr const char* key_tag = "lockstep.key";
constexpr const char* first_job_tag = "lockstep.parameters_of_job";
constexpr const char* replaced_tag = "lockstep.replaced";

/// Protocol Buffers' own JSON has them as text.
Index long_number(const Json& value) {
  if (value.is_string()) return std::atoll(value.get_ref<const std::string&>().c_str());
  return value.is_null() ? 0 : value.get<Index>();
}

JobHistory::Texts texts_by_key(const Json& list) {
  JobHistory::Texts texts;
  for (const Json& entry : list) texts[entry.at("key")] = entry.value("value", "");
  return texts;
}

Json tracking_record(const Path& folder) {
  try {
    return read_json_object(folder / tracking_file);
  } catch (const InputError&) {
    return Json::object();
  }
}

}  // namespace

Json as_key_values(const JobHistory::Texts& texts) {
  constexpr std::size_t longest = 5000;
  Json list = Json::array();
  for (const auto& [key, value] : texts) {
    list.push_back(
        {{"key", key},
         {"value", value.size() > longest ? value.substr(0, longest - 3) + "..." : value}});
  }
  return list;
}

TrackedRun::TrackedRun(const Json& run) {
  const Json& info = run.at("info");
  const Json data = field_of(run, "data");
  id = info.at("run_id");
  experiment = info.at("experiment_id");
  status = info.value("status", "");
  is_deleted = info.value("lifecycle_stage", "") == "deleted";
  parameters = texts_by_key(field_of(data, "params"));
  tags = texts_by_key(field_of(data, "tags"));
  for (const Json& metric : field_of(data, "metrics"))
    last_steps[metric.at("key")] = long_number(field_of(metric, "step"));
}

Index TrackedRun::last_step() const {
  const auto found = last_steps.find("train/lr");
  return found == last_steps.end() ? 0 : found->second;
}

Index TrackedRun::first_job() const {
  const auto found = tags.find(first_job_tag);
  return found == tags.end() ? 1 : std::max<Index>(long_number(found->second), 1);
}

std::string TrackedRun::tag_of_job(Index job) { return fmt::format("lockstep.job.{}", job); }

TrackedRun RunFinder::find_or_create() {
  std::optional<TrackedRun> run = remembered();
  if (run && run->is_deleted) {
    throw Error(fmt::format("its run {} is deleted; restore it, or remove {} to get a new one",
                            run->id, (folder_ / tracking_file).string()));
  }
  const std::string place = run ? run->experiment : experiment();
  if (run && retire_if_outdated(*run)) run.reset();
  if (!run) {
    for (TrackedRun& found : search(place)) {
      if (retire_if_outdated(found)) continue;
      if (!run || found.parameters.size() > run->parameters.size()) run = std::move(found);
    }
  }
  if (!run) run = create(place);
  remember(*run);
  return *std::move(run);
}

std::optional<TrackedRun> RunFinder::remembered() {
  const Json record = tracking_record(folder_);
  const Json id = field_of(record, "run_id");
  if (!id.is_string()) return std::nullopt;
  // A folder that has moved keeps its run. A copy must not write into that of its original.
  const Path original = record.value("folder", "");
  std::error_code missing;
  if (!equivalent(original, folder_, missing) &&
      field_of(tracking_record(original), "run_id") == id) {
    return std::nullopt;
  }
  const Json reply = client_.find("runs/get", "run_id", id);
  if (reply.is_null()) return std::nullopt;
  return TrackedRun(reply.at("run"));
}

void RunFinder::remember(const TrackedRun& run) const {
  const Json record{{"run_id", run.id}, {"folder", folder_.string()}};
  if (record == tracking_record(folder_)) return;
  try {
    replace_file(folder_ / tracking_file,
                 record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
  } catch (const Error&) {
    // A finished run may be read-only, and the search finds its tracked run too.
  }
}

std::string RunFinder::experiment() {
  const std::string& name = client_.settings().experiment_name;
  const std::string& id = client_.settings().experiment_id;
  if (name.empty()) return id.empty() ? "0" : id;
  const auto look_up = [&] {
    return field_of(client_.find("experiments/get-by-name", "experiment_name", name), "experiment");
  };
  Json found = look_up();
  if (found.is_null() && id.empty()) {
    try {
      client_.post("experiments/create", {{"name", name}});
    } catch (const MlflowRefusal& refusal) {
      // The jobs of a sweep start together.
      if (!refusal.is("RESOURCE_ALREADY_EXISTS")) throw;
    }
    found = look_up();
  }
  if (!id.empty() && field_of(found, "experiment_id") != id)
    throw Error("MLFLOW_EXPERIMENT_NAME and MLFLOW_EXPERIMENT_ID do not name the same experiment");
  return found.at("experiment_id");
}

std::vector<TrackedRun> RunFinder::search(const std::string& experiment) {
  const Json reply = client_.post(
      "runs/search", {{"experiment_ids", Json::array({experiment})},
                      {"filter", fmt::format("tags.`{}` = '{}'", key_tag, jobs_.key())}});
  std::vector<TrackedRun> runs;
  for (const Json& run : field_of(reply, "runs")) runs.emplace_back(run);
  return runs;
}

TrackedRun RunFinder::create(const std::string& experiment) {
  JobHistory::Texts tags{{key_tag, jobs_.key()},
                         {first_job_tag, std::to_string(jobs_.count())},
                         {"lockstep.folder", folder_.string()},
                         {"mlflow.source.name", "lockstep"}};
  if (const char* user = std::getenv("USER")) tags["mlflow.user"] = user;
  const Json request{{"experiment_id", experiment},
                     {"run_name", folder_.filename().string().substr(0, 240)},
                     {"start_time", jobs_.start_time()},
                     {"tags", as_key_values(tags)}};
  return TrackedRun(client_.post("runs/create", request).at("run"));
}

// MLflow can neither delete a point nor change a parameter.
bool RunFinder::retire_if_outdated(const TrackedRun& run) {
  if (run.tags.contains(replaced_tag)) return true;
  for (Index job = run.first_job() + 1; job <= jobs_.count(); ++job) {
    if (run.tags.contains(TrackedRun::tag_of_job(job)) || !jobs_.outdates(job, run.last_step()))
      continue;
    const std::string reason = fmt::format("job {} takes its steps again with another recipe", job);
    client_.post("runs/update",
                 {{"run_id", run.id},
                  {"status", "KILLED"},
                  {"run_name", folder_.filename().string().substr(0, 230) + " (replaced)"}});
    client_.post("runs/set-tag", {{"run_id", run.id}, {"key", replaced_tag}, {"value", reason}});
    say(fmt::format("MLflow: a new run replaces {}, since {}", run.id, reason));
    return true;
  }
  return false;
}

void RunFinder::remove_twins_of(const TrackedRun& run) {
  for (const TrackedRun& other : search(run.experiment)) {
    if (other.id != run.id && other.parameters.empty() && other.last_steps.empty())
      client_.post("runs/delete", {{"run_id", other.id}});
  }
}

}  // namespace lockstep
