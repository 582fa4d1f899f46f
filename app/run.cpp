#include "app/run.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/console.hpp"
#include "app/evaluation.hpp"
#include "app/identity.hpp"
#include "app/launch.hpp"
#include "app/recorded_defaults.hpp"
#include "app/stop.hpp"
#include "parallel/trained_tensors.hpp"

namespace lockstep {

Run::Run(const Communicator& world, const Options& options, RunOptions wishes)
    : world_(world),
      options_(std::move(wishes)),
      checkpoints_(options_.folder),
      record_(examine_folder()),
      job_(world, with_recorded_values(options), Command::train) {
  on_leader([&] {
    require_best_metric();
    if (!record_.has_run) return;
    identity_ = identity_of(job_.inputs());
    if (record_.identity.is_null()) return;
    require_same_run(record_.identity);
    is_finished_ = record_.is_finished && differences(record_.identity, identity_).empty();
    if (record_.is_finished && !is_finished_ && checkpoints_.steps().empty()) {
      throw InputError(
          fmt::format("--out: {} is finished and has no checkpoint to go on from; start a new run "
                      "with --model {}",
                      options_.folder.string(), (options_.folder / "model").string()));
    }
  });
  is_finished_ = world.any(is_finished_);
}

void Run::on_leader(const std::function<void()>& action) const {
  world_.together([&] {
    if (world_.rank() == 0) action();
  });
}

RunRecord Run::examine_folder() {
  RunRecord record;
  on_leader([&] {
    record = RunRecord::read(options_.folder);
    // A finished run needs no lock, so it may be read-only.
    if (!record.has_run || (record.is_finished && !options_.allows_recipe_change)) return;
    folder_.emplace(options_.folder);
    record = RunRecord::read(options_.folder);
  });
  return record;
}

Options Run::with_recorded_values(Options options) const {
  const Json recipe = field_of(record_.identity, "recipe");
  inherit_values(options, Json::parse(world_.broadcast(recipe.dump(), 0)));
  return options;
}

void Run::require_best_metric() const {
  const std::vector<std::string> metrics = evaluation_metrics(job_);
  const std::string& wanted = options_.best_metric;
  if (wanted.empty() || std::ranges::count(metrics, wanted) > 0) return;
  throw InputError(
      fmt::format("--keep-best: expected a metric that this run evaluates ({}), found {}",
                  fmt::join(metrics, ", "), wanted));
}

void Run::require_same_run(const Json& earlier) const {
  const std::vector<std::string> changes = differences(earlier, identity_);
  if (changes.empty() || options_.allows_recipe_change) return;
  throw InputError(fmt::format(
      "--out: {} already holds a run with another recipe or other data: {}. Choose another folder, "
      "or go on under the new recipe with --allow-recipe-change",
      options_.folder.string(), fmt::join(changes, "; ")));
}

void Run::accept(const Manifest& manifest) const {
  if (world_.rank() != 0) return;
  require_same_run(manifest.identity);
  if (const Index steps = job_.inputs().recipe.steps; steps < manifest.progress.step) {
    throw InputError(fmt::format("--steps: expected at least the {} that {} has taken, found {}",
                                 manifest.progress.step, options_.folder.string(), steps));
  }
}

Progress Run::start() {
  job_.start();
  const Inputs& inputs = job_.inputs();
  const auto loading_starts = std::chrono::steady_clock::now();
  std::optional<Resumed> resumed;
  if (world_.any(record_.has_run)) {
    resumed = restore_newest(world_, job_.engine(), inputs.model.tensors, checkpoints_,
                             std::bind_front(&Run::accept, this));
  }
  resumed ? job_.load_frozen_weights() : job_.load_initial_weights();
  const auto loading = std::chrono::steady_clock::now() - loading_starts;

  Progress progress = resumed ? resumed->manifest.progress : Progress{};
  bool has_new_data = false;
  world_.together(throw_if_stopping);
  on_leader([&] {
    if (!record_.has_run) {
      identity_ = identity_of(inputs);
      folder_.emplace(options_.folder);
      if (RunRecord::read(options_.folder).has_run) {
        throw InputError(
            fmt::format("--out: another job has begun a run in {} since this one started",
                        options_.folder.string()));
      }
    } else if (resumed) {
      take_over(*resumed, loading);
      has_new_data = !has_same_data(resumed->manifest.identity, identity_);
    } else {
      say(fmt::format("{} has no checkpoint, so the run starts over", options_.folder.string()));
    }
    folder().begin(identity_, inputs.recipe.to_yaml(), progress.step);
    log_job(progress.step);
    if (folder().last_logged_step() != progress.step) {
      say(fmt::format("warning: metrics.jsonl lacks steps {} to {}",
                      folder().last_logged_step() + 1, progress.step));
    }
  });
  if (world_.any(has_new_data)) progress.data = {};
  warn_of_folder();
  return progress;
}

void Run::log_job(Index after_step) {
  const nlohmann::ordered_json line{
      {"after_step", after_step},
      {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
      {"build", build_name()},
      {"processor", describe_tuned_kernels()},
      {"ranks", world_.size()},
      {"hosts", job_.hosts().names()},
      {"layout", job_.plan().to_json().at("layout")},
      {"identity", identity_}};
  folder().log_job(line.dump());
}

void Run::log_event(Index step, const char* kind, const std::string& message) {
  const nlohmann::ordered_json line{
      {"step", step}, {"kind", kind}, {"message", printable(message)}};
  on_leader([&] { folder().log_event(line.dump()); });
}

void Run::take_over(const Resumed& resumed, std::chrono::duration<double> loading) const {
  const Manifest& manifest = resumed.manifest;
  for (const auto& [step, damage] : resumed.damaged) {
    say(fmt::format("warning: the checkpoint of step {} is damaged, and is kept as {}: {}", step,
                    checkpoints_.set_aside(step).string(), damage));
  }
  say(fmt::format("resumed after step {} from {} in {:.3f} s", manifest.progress.step,
                  checkpoints_.of_step(manifest.progress.step).string(), loading.count()));
  for (const std::string& change : differences(manifest.identity, identity_)) {
    say("going on under a new recipe: " + change);
  }
  if (const std::string processor = describe_tuned_kernels(); processor != manifest.processor) {
    say(
        fmt::format("warning: the checkpoint was computed on {}, and this is {}; from here on the "
                    "bits follow the new processor",
                    manifest.processor, processor));
  } else if (build_name() != manifest.build) {
    say(
        fmt::format("warning: the checkpoint is from build {}, and this is {}; from here on the "
                    "bits follow the new build",
                    manifest.build, build_name()));
  }
}

// What would make the first save fail is better known before hours of training.
void Run::warn_of_folder() const {
  const std::string name = options_.folder.string();
  const Index bytes =
      count_elements(trained_tensors(job_.inputs().model.tensors)) * std::ssize(state_names) * 4;
  const std::optional<FileSystem> file_system = FileSystem::of(options_.folder);
  std::optional<std::string> warning;
  if (!is_present(options_.folder)) {
    warning = name + " is not there; checkpoints need an --out that all nodes share";
  } else if (file_system && file_system->free_bytes < bytes) {
    warning = fmt::format("a checkpoint takes {} MiB, but {} has {} MiB free", bytes >> 20, name,
                          file_system->free_bytes >> 20);
  }
  job_.warn(warning);
}

}  // namespace lockstep
