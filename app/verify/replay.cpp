#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/inputs/identity.hpp"
#include "app/job/launch.hpp"
#include "app/job/resume.hpp"
#include "app/terminal/console.hpp"
#include "app/verify/replayed_run.hpp"
#include "app/verify/step_records.hpp"
#include "app/verify/verdict.hpp"
#include "io/run/run_folder.hpp"
#include "io/run/run_log.hpp"

namespace lockstep {
namespace {

/// A run's logs, and what they say of the job that took each step.
class Record {
 public:
  explicit Record(Path folder)
      : folder_(std::move(folder)),
        log_(StepLog::read(folder_ / "metrics.jsonl")),
        jobs_(read_log_objects(folder_ / "jobs.jsonl")),
        newest_identity_(read_json_object(folder_ / "identity.json")) {}

  const Path& folder() const { return folder_; }
  const StepLog& log() const { return log_; }

  /// Empty if the step has none, or they were deleted.
  std::string samples(Index step) const {
    const std::map<Index, Path> files = sample_files(folder_);
    return files.contains(step) ? read_bytes(files.at(step)) : "";
  }
  /// A field of the job that took a step.
  Json of_job(Index step, const char* name, Json fallback) const {
    for (const Json& job : jobs_) {
      if (job.value("after_step", Json(step)) < step && job.contains(name)) fallback = job[name];
    }
    return fallback;
  }
  /// From the recipe of a step to this one.
  std::vector<std::string> changes(Index step, const Json& identity) const {
    return differences(of_job(step, "identity", newest_identity_), identity);
  }
  bool can_compare(Index step, const Json& identity) const {
    return log_.digest(step) && changes(step, identity).empty();
  }

 private:
  Path folder_;
  StepLog log_;
  std::vector<Json> jobs_;
  Json newest_identity_;
};

struct Stretch {
  Path checkpoint;  ///< Empty to start from the initial weights.
  Index after_step = 0;
  Index steps = 0;
};

Stretch choose_stretch(const Record& run, const Path& path, const Json& identity, Index steps) {
  Stretch stretch;
  if (!equivalent(path, run.folder())) {
    stretch.checkpoint = Checkpoints::find(path);
    stretch.after_step = Manifest::read(stretch.checkpoint).progress.step;
  } else {
    const Checkpoints checkpoints(run.folder());
    const std::vector<Index> saved = checkpoints.steps();
    const auto newest = std::ranges::find_if(
        saved, [&](Index step) { return run.can_compare(step + 1, identity); });
    const Json origin = run.of_job(INT64_MAX, "from", nullptr);
    if (newest != saved.end()) {
      stretch = {checkpoints.of_step(*newest), *newest};
    } else if (origin.is_object()) {
      stretch = {Checkpoints::find(origin.at("checkpoint").get<std::string>()), origin.at("step")};
    }
  }
  const Index first = stretch.after_step + 1;
  while (stretch.steps < steps && run.can_compare(first + stretch.steps, identity)) ++stretch.steps;
  if (stretch.steps > 0) return stretch;
  if (!run.log().digest(first)) {
    throw InputError(fmt::format("--replay: {} has no step {} to compare with",
                                 (run.folder() / "metrics.jsonl").string(), first));
  }
  throw InputError(fmt::format("--replay: step {} of {} had another recipe or other data: {}",
                               first, run.folder().string(),
                               fmt::join(run.changes(first, identity), "; ")));
}

/// What else than a fault would explain other bits in a step.
std::string other_build_or_processor(const Record& run, Index step, const Json& checkpoints) {
  for (const auto& [name, own] :
       {std::pair{"processor", describe_tuned_kernels()}, std::pair{"build", build_name()}}) {
    const Json theirs = run.of_job(step, name, checkpoints.value(name, Json(own)));
    if (theirs == own) continue;
    return fmt::format("; the run had the {} {} and this is {}, which is enough to cause that",
                       name, theirs.dump(), Json(own).dump());
  }
  return "; build and processor are the same, so one of the two computed wrongly";
}

}  // namespace

Verdict replay(Job& job, const Path& path, Index steps) {
  const Communicator& world = job.world();
  std::optional<Record> run;
  Stretch stretch;
  Json identity;
  world.together([&] {
    if (!job.leads()) return;
    identity = identity_of(job.inputs());
    stretch = choose_stretch(run.emplace(run_folder_of(path)), path, identity, steps);
  });
  const Path checkpoint = world.broadcast(stretch.checkpoint, 0);
  steps = world.lowest(job.leads() ? stretch.steps : steps);

  job.start();
  Progress origin;
  Json maker = Json::object();
  if (checkpoint.empty()) {
    job.load_initial_weights();
  } else {
    const auto restore = [&] {
      return restore_checkpoint(world, job.engine(), job.inputs().model.tensors, checkpoint,
                                [](const Manifest& /*any*/) {});
    };
    const Manifest manifest = restore();
    origin = manifest.progress;
    // Only the job's own record has the hash of all that its token files held.
    if (job.leads()) identity = run.value().of_job(origin.step + 1, "identity", identity);
    if (world.any(job.leads() && !has_same_data(manifest.identity, identity))) origin.data = {};
    if (job.restart_unless_planned_for(origin)) restore();
    job.load_frozen_weights();
    maker = {{"build", manifest.build}, {"processor", manifest.processor}};
  }
  const StepRecords records = take_steps(job, world, origin, steps);

  const Index first = origin.step + 1;
  const Index last = origin.step + steps;
  Verdict verdict{{{"first_step", first}, {"last_step", last}},
                  true,
                  fmt::format("steps {} to {} have the bits of the run's log", first, last)};
  for (const StepRecord& taken : records) {
    if (!job.leads() || !verdict.agree) break;
    if (!taken.divergence.empty()) {
      verdict.record_difference(taken.step, "the run took it, but here " + taken.divergence);
      break;
    }
    if (!job.inputs().recipe.reward_program.empty() &&
        differ_only_in_rewards(taken.samples, run.value().samples(taken.step))) {
      verdict.record_difference(taken.step, about_other_rewards);
      break;
    }
    if (const double logged = run.value().log().number(taken.step, "reward");
        taken.metrics.has("reward") && taken.metrics.value("reward") != logged) {
      verdict.record_difference(
          taken.step,
          fmt::format("the mean reward is {}, and {} in the log; unless a reward program "
                      "answered otherwise, the samples differ{}",
                      taken.metrics.value("reward"), logged,
                      other_build_or_processor(run.value(), taken.step, maker)));
      break;
    }
    const Json own{
        {"loss", taken.loss}, {"grad_norm", taken.gradient_norm}, {"digest", in_hex(taken.digest)}};
    const Json logged{{"loss", run.value().log().number(taken.step, "loss")},
                      {"grad_norm", run.value().log().number(taken.step, "grad_norm")},
                      {"digest", run.value().log().digest(taken.step).value()}};
    for (const char* name : {"loss", "grad_norm", "digest"}) {
      if (!verdict.agree || own[name].dump() == logged[name].dump()) continue;
      verdict.record_difference(
          taken.step,
          fmt::format("{} is {}, and {} in the log{}", name, own[name].dump(), logged[name].dump(),
                      other_build_or_processor(run.value(), taken.step, maker)));
    }
  }
  return verdict;
}

}  // namespace lockstep
