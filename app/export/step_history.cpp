#include "app/export/step_history.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "app/inputs/identity.hpp"

namespace lockstep {
namespace {

/// Unlike a `StepLog`, this holds no more than one line of a long run.
LogLine line_of_step(const Path& log, Index step) {
  LogLine found;
  std::ifstream lines(log);
  for (std::string text; std::getline(lines, text);) {
    if (std::optional<LogLine> line = LogLine::parse(text); line && line->step == step)
      found = std::move(*line);
  }
  return found;
}

std::string build_and_processor(const std::string& build, const std::string& processor) {
  return fmt::format("Lockstep {} on {}", build, processor);
}

bool is_whole_job(const Json& job) {
  return field_of(job, "after_step").is_number_unsigned() && field_of(job, "build").is_string() &&
         field_of(job, "processor").is_string() &&
         field_of(field_of(job, "identity"), "recipe").is_object();
}

/// The jobs whose steps led to this one, in order, each with the `last_step` that counts.
std::vector<Json> jobs_leading_to(const Path& run, Index step) {
  // The run that a branch began with may be another user's, and must not cost the export.
  if (!std::ifstream(run / "jobs.jsonl")) return {};
  std::vector<Json> newest_first = read_log_objects(run / "jobs.jsonl");
  std::ranges::reverse(newest_first);
  std::vector<Json> found;
  for (const Json& job : newest_first) {
    if (!is_whole_job(job) || job.at("after_step") >= step) continue;
    found.emplace_back(job)["last_step"] = step;
    step = job.at("after_step");
  }
  std::ranges::reverse(found);
  return found;
}

/// A branch needs the checkpoint that it began with, unless its own recipe leads there too.
void follow_branch(const Json& from, StepHistory& history) {
  const Json checkpoint = field_of(from, "checkpoint");
  if (!checkpoint.is_string() || field_of(from, "step") != history.presumed_until) return;
  if (field_of(from, "same_recipe") == true) {
    const Path parent = Path(checkpoint.get<std::string>()).parent_path().parent_path();
    const std::vector<Json> jobs = jobs_leading_to(parent, history.presumed_until);
    const auto has_first_recipe = [&](const Json& job) {
      return changes_between(jobs.front().at("identity"), job.at("identity")).empty();
    };
    if (jobs.empty()) return;
    if (jobs.front().at("after_step") == 0 && std::ranges::all_of(jobs, has_first_recipe)) {
      history.presumed_until = 0;
      return;
    }
  }
  history.stages.front().branched_from = checkpoint;
  history.presumed_until = 0;
}

}  // namespace

std::optional<StepHistory> StepHistory::in_run(const Path& run, Index step) {
  const LogLine training = line_of_step(run / "metrics.jsonl", step);
  const std::vector<Json> jobs = jobs_leading_to(run, step);
  if (training.digest.empty() || jobs.empty()) return std::nullopt;
  StepHistory history{step, training.digest, {}, jobs.front().at("after_step"), {}, training};
  history.evaluation = line_of_step(run / "eval.jsonl", step);
  for (const Json& job : jobs) {
    const Json& identity = job.at("identity");
    std::vector<RecipeStage>& stages = history.stages;
    // Files may have moved, so the later job's paths are the better ones.
    if (!stages.empty() && changes_between(stages.back().identity, identity).empty())
      stages.pop_back();
    stages.push_back({identity, job.at("last_step")});
    const std::string build = build_and_processor(job.at("build"), job.at("processor"));
    if (std::ranges::count(history.builds, build) == 0) history.builds.push_back(build);
  }
  follow_branch(field_of(jobs.front(), "from"), history);
  return history;
}

StepHistory StepHistory::of_checkpoint(const Path& checkpoint) {
  const Manifest manifest = Manifest::read(checkpoint);
  const std::optional<StepHistory> logged = in_run(checkpoint / "../..", manifest.progress.step);
  const bool is_its_own = logged && logged->digest == in_hex(manifest.digest());
  return is_its_own ? *logged : without_logs(manifest, manifest.digest());
}

StepHistory StepHistory::without_logs(const Manifest& manifest, std::uint64_t digest) {
  const Index step = manifest.progress.step;
  return {step,
          in_hex(digest),
          {{manifest.identity, step}},
          step,
          {build_and_processor(manifest.build, manifest.processor)}};
}

}  // namespace lockstep
