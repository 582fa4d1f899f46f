#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/console.hpp"
#include "app/identity.hpp"
#include "app/launch.hpp"
#include "app/resume.hpp"
#include "app/verify/replayed_run.hpp"
#include "app/verify/trail.hpp"
#include "app/verify/verdict.hpp"
#include "io/run_log.hpp"

namespace lockstep {
namespace {

/// Where a replay starts, and the log that it is held against.
struct Stretch {
  Path run;
  StepLog log;
  Path checkpoint;  ///< Empty to start from the initial weights.
  Index after_step = 0;
  Index steps = 0;
};

Stretch choose_stretch(const Path& path, Index steps) {
  Stretch stretch{run_folder_of(path), {}, {}};
  stretch.log = StepLog::read(stretch.run / "metrics.jsonl");
  if (!equivalent(path, stretch.run)) {
    stretch.checkpoint = Checkpoints::find(path);
    stretch.after_step = Manifest::read(stretch.checkpoint).progress.step;
  } else {
    const Checkpoints checkpoints(stretch.run);
    const std::vector<Index> saved = checkpoints.steps();
    const auto newest = std::ranges::find_if(
        saved, [&](Index step) { return stretch.log.digest(step + 1).has_value(); });
    if (newest != saved.end()) {
      stretch.checkpoint = checkpoints.of_step(*newest);
      stretch.after_step = *newest;
    }
  }
  while (stretch.steps < steps && stretch.log.digest(stretch.after_step + stretch.steps + 1)) {
    ++stretch.steps;
  }
  if (stretch.steps > 0) return stretch;
  throw InputError(fmt::format("--replay: {} has no step {} to compare with",
                               (stretch.run / "metrics.jsonl").string(), stretch.after_step + 1));
}

/// What else than a fault would explain other bits in a step.
std::string other_build_or_processor(const Path& run, Index step, Json origin) {
  for (const Json& job : read_log_objects(run / "jobs.jsonl")) {
    if (job.value("after_step", Json(step)) < step) origin = job;
  }
  for (const auto& [name, own] :
       {std::pair{"processor", describe_tuned_kernels()}, std::pair{"build", build_name()}}) {
    const Json theirs = origin.value(name, Json(own));
    if (theirs == own) continue;
    return fmt::format("; the run had the {} {} and this is {}, which is enough to cause that",
                       name, theirs.dump(), Json(own).dump());
  }
  return "; build and processor are the same, so one of the two computed wrongly";
}

}  // namespace

Verdict replay(Job& job, const Path& path, Index steps) {
  const Communicator& world = job.world();
  Stretch stretch;
  Json identity;
  const auto require_same_recipe = [&](const Json& recorded) {
    if (!job.leads()) return;
    const std::vector<std::string> changes = differences(recorded, identity);
    if (changes.empty()) return;
    throw InputError(fmt::format("--replay: {} had another recipe or other data: {}", path.string(),
                                 fmt::join(changes, "; ")));
  };
  world.together([&] {
    if (!job.leads()) return;
    stretch = choose_stretch(path, steps);
    identity = identity_of(job.inputs());
    if (stretch.after_step == 0)
      require_same_recipe(read_json_object(stretch.run / "identity.json"));
  });
  const Path checkpoint = world.broadcast(stretch.checkpoint, 0);
  steps = world.lowest(job.leads() ? stretch.steps : steps);

  job.start();
  Progress origin;
  Json maker = Json::object();
  if (checkpoint.empty()) {
    job.load_initial_weights();
  } else {
    const Manifest manifest =
        restore_checkpoint(world, job.engine(), job.inputs().model.tensors, checkpoint,
                           [&](const Manifest& found) { require_same_recipe(found.identity); });
    job.load_frozen_weights();
    origin = manifest.progress;
    maker = {{"build", manifest.build}, {"processor", manifest.processor}};
  }
  const Trail trail = take_steps(job, world, origin, steps);

  const Index first = origin.step + 1;
  const Index last = origin.step + steps;
  Verdict verdict{{{"first_step", first}, {"last_step", last}},
                  true,
                  fmt::format("steps {} to {} have the bits of the run's log", first, last)};
  for (const Footstep& taken : trail) {
    if (!job.leads() || !verdict.agree) break;
    const Json own{
        {"loss", taken.loss}, {"grad_norm", taken.gradient_norm}, {"digest", in_hex(taken.digest)}};
    const Json logged{{"loss", stretch.log.number(taken.step, "loss")},
                      {"grad_norm", stretch.log.number(taken.step, "grad_norm")},
                      {"digest", stretch.log.digest(taken.step).value()}};
    for (const char* name : {"loss", "grad_norm", "digest"}) {
      if (!verdict.agree || own[name].dump() == logged[name].dump()) continue;
      verdict.record_difference(
          taken.step,
          fmt::format("{} is {}, and {} in the log{}", name, own[name].dump(), logged[name].dump(),
                      other_build_or_processor(stretch.run, taken.step, maker)));
    }
  }
  return verdict;
}

}  // namespace lockstep
