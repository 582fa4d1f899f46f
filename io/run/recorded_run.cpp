#include "io/run/recorded_run.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "io/checkpoint/checkpoints.hpp"
#include "io/run/trainer_state.hpp"

namespace lockstep {
namespace {

std::string logged_text(const Json& line, const char* name) {
  const Json value = field_of(line, name);
  return value.is_string() ? value.get<std::string>() : "";
}

Index logged_count(const Json& line, const char* name) {
  const Json value = field_of(line, name);
  return value.is_number_integer() ? std::max(value.get<Index>(), Index{0}) : 0;
}

RecordedJob recorded_job(const Json& line) {
  RecordedJob job{logged_count(line, "after_step"), logged_text(line, "started"),
                  logged_text(line, "build"),       logged_text(line, "processor"),
                  logged_count(line, "ranks"),      {}};
  for (const Json& host : field_of(line, "hosts")) {
    if (host.is_string()) job.hosts.push_back(host);
  }
  if (const Json layout = field_of(line, "layout"); layout.is_object()) job.layout = layout;
  job.origin = logged_text(field_of(line, "from"), "checkpoint");
  return job;
}

/// A part that is damaged, or that the run deletes just now, must not cost the rest.
void read_part_of(RecordedRun& run, const Path& path, const std::function<void()>& read) {
  try {
    if (is_present(path)) read();
  } catch (const Error& error) {
    run.warnings.emplace_back(error.what());
  }
}

Json read_optional_object(RecordedRun& run, const char* name) {
  Json object = Json::object();
  read_part_of(run, run.path / name, [&] { object = read_json_object(run.path / name); });
  return object;
}

StepLog read_step_log(RecordedRun& run, const char* name) {
  StepLog log = StepLog::read(run.path / name);
  if (log.broken_lines() > 0) {
    run.warnings.push_back(fmt::format("{}: lines that are not a step's JSON were left out: {}",
                                       (run.path / name).string(), log.broken_lines()));
  }
  return log;
}

/// For a run whose `jobs.jsonl` or `identity.json` is lost or damaged.
void fill_in_from_checkpoint(RecordedRun& run) {
  RecordedJob job{};
  if (!run.checkpoints.empty()) {
    const Path& newest = run.checkpoints.rbegin()->second;
    read_part_of(run, newest, [&] {
      const Manifest manifest = Manifest::read(newest);
      job.build = manifest.build;
      job.processor = manifest.processor;
      if (run.identity.empty()) run.identity = manifest.identity;
    });
  }
  if (run.jobs.empty()) run.jobs.push_back(job);
}

void find_earlier_recipes(RecordedRun& run) {
  constexpr std::string_view prefix = "recipe-until-step-";
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(run.path, unreadable)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || !name.ends_with(".yaml")) continue;
    Index step = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
    run.earlier_recipes[step] = entry.path();
  }
}

void read_run_folder(RecordedRun& run) {
  // The model comes last, so a log that is read after it was seen is complete.
  const bool is_finished = is_present(run.path / "model");
  run.identity = read_optional_object(run, "identity.json");
  run.resources = read_optional_object(run, "resources.json");
  run.metrics = read_step_log(run, "metrics.jsonl");
  run.evaluations = read_step_log(run, "eval.jsonl");
  for (const Json& line : read_log_objects(run.path / "jobs.jsonl")) {
    run.jobs.push_back(recorded_job(line));
  }
  for (const Json& line : read_log_objects(run.path / "events.jsonl")) {
    run.events.push_back(
        {logged_count(line, "step"), logged_text(line, "kind"), logged_text(line, "message")});
  }
  const Checkpoints checkpoints(run.path);
  for (const Index step : checkpoints.steps()) run.checkpoints[step] = checkpoints.of_step(step);
  if (run.jobs.empty() || run.identity.empty()) fill_in_from_checkpoint(run);
  find_earlier_recipes(run);
  if (!is_finished) return;
  const Index best = logged_count(read_optional_object(run, "best.json"), "step");
  const Index planned = logged_count(field_of(run.identity, "recipe"), "steps");
  run.model_step = best > 0 ? best : std::max(planned, run.metrics.last_step());
}

void read_lone_checkpoint(RecordedRun& run) {
  run.kind = RecordedRun::Kind::checkpoint;
  const Manifest manifest = Manifest::read(run.path);
  const Index step = manifest.progress.step;
  run.identity = manifest.identity;
  run.metrics.add({step, in_hex(manifest.digest()), {}});
  run.jobs.push_back({0, "", manifest.build, manifest.processor, 0, {}});
  run.checkpoints[step] = run.path;
}

void read_foreign_history(RecordedRun& run, const Path& file) {
  run.kind = RecordedRun::Kind::trainer_state;
  TrainerState state = TrainerState::read(file);
  run.metrics = std::move(state.metrics);
  run.evaluations = std::move(state.evaluations);
  run.identity["recipe"] = state.settings;
}

Path checkpoint_at(const Path& path) {
  try {
    return Checkpoints::find(path);
  } catch (const InputError&) {
    std::error_code error;
    std::string found = is_directory(path, error) ? "a folder with neither" : "a file";
    if (!exists(path, error)) found = error ? "this: " + error.message() : "nothing";
    throw InputError(
        fmt::format("{}: expected a run (a folder with metrics.jsonl) or a checkpoint "
                    "(one with manifest.json), found {}",
                    path.string(), found));
  }
}

}  // namespace

RecordedRun RecordedRun::read(const Path& path) {
  if (path.empty()) throw InputError("expected a run or a checkpoint, found an empty name");
  RecordedRun run;
  run.name = path;
  run.path = path;
  std::error_code unreadable;
  if (is_present(path / "metrics.jsonl") || is_present(path / "identity.json")) {
    read_run_folder(run);
    if (run.identity.empty() && run.metrics.steps().empty()) {
      throw InputError(
          fmt::format("{}: expected a run, found no recipe in identity.json and no "
                      "step in metrics.jsonl",
                      run.name));
    }
  } else if (is_present(path / TrainerState::file_name)) {
    read_foreign_history(run, path / TrainerState::file_name);
  } else if (is_regular_file(path, unreadable) && path.extension() == ".json") {
    read_foreign_history(run, path);
  } else {
    run.path = checkpoint_at(path);
    try {
      read_lone_checkpoint(run);
    } catch (const Damage& damage) {
      throw InputError(damage.what());
    }
  }
  return run;
}

std::vector<const RecordedJob*> RecordedRun::jobs_of(Index first, Index last) const {
  std::vector<const RecordedJob*> found;
  for (auto job = jobs.rbegin(); job != jobs.rend() && last >= first; ++job) {
    if (job->after_step >= last) continue;
    found.insert(found.begin(), &*job);
    last = job->after_step;
  }
  return found;
}

}  // namespace lockstep
