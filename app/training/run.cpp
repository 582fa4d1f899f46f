#include "app/training/run.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <thread>

#include "app/inputs/identity.hpp"
#include "app/job/evaluation.hpp"
#include "app/job/launch.hpp"
#include "app/recipe/recorded_recipe.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "app/training/disk_room.hpp"

namespace lockstep {
namespace {

void refuse_changes(const Path& folder, const std::vector<std::string>& changes,
                    bool could_go_on = true) {
  if (changes.empty()) return;
  throw InputError(fmt::format(
      "--out: {} already holds a run with another recipe or other data: {}. Choose another "
      "folder{}",
      folder.string(), fmt::join(changes, "; "),
      could_go_on ? ", or go on under the new recipe with --allow-recipe-change"
                  : ". A run cannot change its --optimizer or --moments, but a new one can start "
                    "from its export"));
}

/// That run may replace its model and delete its checkpoints, with all that lies in them.
void refuse_part_of_other_run(const Path& folder) {
  for (Path part = absolute(folder).lexically_normal(); part.has_relative_path();
       part = part.parent_path()) {
    std::error_code unreadable;
    if ((part.filename() != "model" && part.filename() != "checkpoints") ||
        !exists(part.parent_path() / "identity.json", unreadable))
      continue;
    throw InputError(fmt::format("--out: {} belongs to the run {}; choose a folder outside it",
                                 part.string(), part.parent_path().string()));
  }
}

/// A network file system remembers that a name was missing, until the folder is opened again.
bool appears(const Path& file) {
  for (int attempt = 0; attempt < 20; ++attempt) {
    if (is_present(file)) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
    for (Path above = absolute(file); above.has_relative_path();) {
      above = above.parent_path();
      std::error_code missing;
      const std::filesystem::directory_iterator opened(above, missing);
    }
  }
  return false;
}

}  // namespace

Run::Run(const Communicator& world, const Options& options, RunOptions run_options)
    : world_(world),
      options_(std::move(run_options)),
      mlflow_(world.make_together(
          [&] { return world.rank() == 0 ? MlflowSettings::read(options) : std::nullopt; })),
      checkpoints_(options_.folder),
      record_(examine_folder()),
      job_(world, with_recorded_values(options), Command::train),
      length_(options, job_.inputs()) {
  on_leader([&] {
    require_best_metric();
    branch_ = Branch::find(options, record_.jobs);
    if (!record_.jobs.empty()) branch_record_ = field_of(record_.jobs.front(), "from");
    if (!record_.has_run) return;
    identify();
    if (record_.identity.is_null()) return;
    token_contents_.value().complete(identity_, record_.identity);
    settle_length();
    require_same_run(record_.identity);
    if (!record_.is_finished) require_same_token_files();
    is_finished_ = record_.is_finished && differences(record_.identity, identity_).empty();
    if (record_.is_finished && !is_finished_ && checkpoints_.steps().empty()) {
      throw InputError(
          fmt::format("--out: {} is finished and has no checkpoint to go on from; start a new run "
                      "with --model {}",
                      options_.folder.string(), (options_.folder / "model").string()));
    }
  });
  is_finished_ = world.any(is_finished_);
  if (is_finished_ && mlflow_) tracker_.emplace(*mlflow_, options_.folder, false);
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
    if (!record.has_run) refuse_part_of_other_run(options_.folder);
    // A finished run needs no lock, so it may be read-only.
    if (!record.has_run || (record.is_finished && !options_.allows_recipe_change)) return;
    folder_.emplace(options_.folder);
    record = RunRecord::read(options_.folder);
  });
  return record;
}

Options Run::with_recorded_values(Options options) const {
  Json recipe = field_of(record_.identity, "recipe");
  on_leader([&] {
    if (!record_.has_run || !recipe.is_null()) return;
    if (const auto copied = checkpoints_.newest_manifest()) recipe = copied->identity.at("recipe");
  });
  // A job of this release records these wherever they matter, so other data may still get the
  // default.
  if (recipe.is_object() && !record_.jobs.empty() &&
      !is_of_first_release(field_of(record_.jobs.back(), "build"))) {
    recipe.emplace("close-chats", "auto");
    recipe.emplace("template-date", "today");
  }
  inherit_values(Recipe::declared(), Json::parse(world_.broadcast(recipe.dump(), 0)), options);
  return options;
}

void Run::require_best_metric() const {
  const std::vector<std::string_view> metrics = evaluation_metrics(job_);
  const std::string& wanted = options_.best_metric;
  if (wanted.empty() || std::ranges::count(metrics, wanted) > 0) return;
  throw InputError(
      fmt::format("--keep-best: expected a metric that this run evaluates ({}), found {}",
                  fmt::join(metrics, ", "), wanted));
}

void Run::identify() {
  identity_ = identity_of(job_.inputs());
  token_contents_.emplace(job_.inputs(), options_.folder).complete(identity_, {});
}

void Run::set_steps(Index steps) {
  job_.set_steps(steps);
  identity_["recipe"] = job_.inputs().recipe.to_json();
}

// The command that made a recipe goes on with it, whichever checkpoints are left.
void Run::settle_length() {
  if (length_.epochs().is_null()) return;
  const std::optional<Manifest> newest = checkpoints_.newest_manifest();
  const Json recorded = field_of(field_of(record_.identity, "recipe"), "steps");
  if ((newest || record_.is_finished) && recorded.is_number_unsigned() && !record_.jobs.empty() &&
      length_.was_asked_by(record_.jobs.back())) {
    const Index from_start = job_.inputs().recipe.steps;
    set_steps(recorded);
    has_recorded_length_ = differences(record_.identity, identity_).empty();
    if (!has_recorded_length_) set_steps(from_start);
  }
  if (newest && !has_recorded_length_) set_steps(length_.steps_after(*newest, identity_));
}

void Run::require_same_run(const Json& earlier) const {
  if (options_.allows_recipe_change) return;
  const auto changes_state = [](const IdentityChange& change) {
    return change.label() == "--optimizer" || change.label() == "--moments";
  };
  refuse_changes(options_.folder, differences(earlier, identity_),
                 std::ranges::none_of(changes_between(earlier, identity_), changes_state));
}

void Run::require_same_token_files() {
  const std::vector<std::string> doubts =
      token_contents_.value().doubts(identity_, record_.identity);
  if (!options_.allows_recipe_change) refuse_changes(options_.folder, doubts);
  for (const std::string& doubt : doubts) say("going on from the same row, although " + doubt);
}

void Run::require_sequel_to(const Manifest& manifest) {
  if (!begins_branch_) return require_same_run(manifest.identity);
  Branch::require_work_after(manifest, job_.inputs().recipe, options_.stop_after);
  const std::vector<std::string> changes =
      Branch::differences_from(manifest, identity_, job_.inputs().recipe);
  if (!changes.empty() && !options_.allows_recipe_change) {
    throw InputError(fmt::format(
        "--from: the checkpoint was made under another recipe or with other data: {}. To go on "
        "from it all the same, give --allow-recipe-change",
        fmt::join(changes, "; ")));
  }
  branch_record_ = branch_.value().record(manifest, changes.empty());
}

void Run::accept(const Manifest& manifest) {
  if (world_.rank() != 0) return;
  token_contents_.value().complete(identity_, manifest.identity);
  const bool counts_epochs = !length_.epochs().is_null();
  if (counts_epochs &&
      !(has_recorded_length_ && differences(manifest.identity, identity_).empty())) {
    set_steps(length_.steps_after(manifest, identity_));
  }
  require_sequel_to(manifest);
  const Recipe& recipe = job_.inputs().recipe;
  const Progress& progress = manifest.progress;
  if (recipe.steps >= progress.step) return;
  if (!counts_epochs) {
    throw InputError(fmt::format("--steps: expected at least the {} that {} has taken, found {}",
                                 progress.step, options_.folder.string(), recipe.steps));
  }
  const auto rows = static_cast<double>(job_.inputs().data.rows());
  throw InputError(fmt::format(
      "--epochs: expected at least the {:.3f} passes that {} has made over this data, found {}",
      static_cast<double>(progress.data.epoch) + static_cast<double>(progress.data.row) / rows,
      options_.folder.string(), recipe.epochs));
}

std::optional<Resumed> Run::restore() {
  const std::vector<TensorSpec>& tensors = job_.inputs().model.tensors;
  const auto accepts = std::bind_front(&Run::accept, this);
  if (world_.any(record_.has_run)) {
    if (auto newest = restore_newest(world_, job_.engine(), tensors, checkpoints_, accepts)) {
      restored_ = checkpoints_.of_step(newest->manifest.progress.step);
      return newest;
    }
  }
  restored_ = world_.broadcast(branch_ ? branch_->checkpoint.string() : "", 0);
  begins_branch_ = !restored_.empty();
  if (!begins_branch_) return std::nullopt;
  on_leader([&] {
    if (is_present(restored_)) return;
    throw InputError(
        fmt::format("{} has no checkpoint yet, and {}, from which it began, is gone. Branch anew "
                    "into another --out",
                    options_.folder.string(), restored_));
  });
  return Resumed{restore_checkpoint(world_, job_.engine(), tensors, restored_, accepts), {}};
}

Progress Run::start(const SmallFiles& companions) {
  job_.start();
  const Inputs& inputs = job_.inputs();
  on_leader([&] {
    if (!record_.has_run) identify();
  });
  const auto loading_starts = std::chrono::steady_clock::now();
  const std::optional<Resumed> resumed = restore();
  if (resumed) job_.set_steps(world_.lowest(job_.leads() ? inputs.recipe.steps : INT64_MAX));
  resumed ? job_.load_frozen_weights() : job_.load_initial_weights();
  const auto loading = std::chrono::steady_clock::now() - loading_starts;

  Progress progress = resumed ? resumed->manifest.progress : Progress{};
  bool has_new_data = false;
  world_.together(throw_if_stopping);
  on_leader([&] {
    for (const auto& [name, checksum] : job_.frozen_checksums()) {
      if (checksum != 0) identity_["fingerprints"][name] = in_hex(checksum);
    }
    protect_kept_checkpoints();
    if (resumed) {
      require_sequel_to(resumed->manifest);
      for (const auto& [step, damage] : resumed->damaged) checkpoints_.protect(step);
    }
    take_folder(companions, progress.step);
    has_new_data = resumed && !has_same_data(resumed->manifest.identity, identity_);
  });
  if (world_.any(has_new_data)) progress.data = {};
  if (resumed && job_.restart_unless_planned_for(progress)) {
    restore_checkpoint(world_, job_.engine(), inputs.model.tensors, restored_,
                       [](const Manifest& /*accepted*/) {});
    job_.load_frozen_weights();
  }
  require_shared_folder();
  on_leader([&] {
    if (resumed) {
      take_over(*resumed, loading);
    } else if (record_.has_run) {
      say(fmt::format("{} has no checkpoint, so the run starts over; its logs move to earlier-logs",
                      options_.folder.string()));
    }
    protect_kept_checkpoints();
    folder().begin(identity_, inputs.recipe.to_yaml(), progress.step);
    token_contents_.value().start_hashing();
    log_job(progress.step);
    if (folder().last_logged_step() != progress.step && !begins_branch_) {
      say(fmt::format("warning: metrics.jsonl lacks steps {} to {}",
                      folder().last_logged_step() + 1, progress.step));
    }
    if (mlflow_) tracker_.emplace(*mlflow_, options_.folder, true);
  });
  return progress;
}

// Unasked, a job deletes nothing that the job which wrote it meant to keep.
void Run::protect_kept_checkpoints() {
  checkpoints_ = Checkpoints(options_.folder);
  if (options_.keep_is_given) return;
  for (const Index step : checkpoints_.steps()) {
    Json keep;
    for (const Json& job : record_.jobs) {
      if (field_of(job, "after_step") < step) keep = field_of(job, "keep");
    }
    if (!keep.is_number() || keep > options_.keep) checkpoints_.protect(step);
  }
}

void Run::take_folder(const SmallFiles& companions, Index after_step) {
  DiskRoom room{options_, job_.inputs(), checkpoints_, after_step, 0};
  for (const auto& [name, contents] : companions) room.companion_bytes += std::ssize(contents);
  if (const std::optional<std::string> warning = room.require()) say("warning: " + *warning);
  if (record_.has_run) return;
  folder_.emplace(options_.folder);
  if (RunRecord::read(options_.folder).has_run) {
    throw InputError(fmt::format("--out: another job has begun a run in {} since this one started",
                                 options_.folder.string()));
  }
}

// What would make the first save fail is better known before hours of training.
void Run::require_shared_folder() const {
  const bool saves =
      options_.save_every.is_set() || options_.stop_after > 0 || !options_.best_metric.empty();
  world_.together([&] {
    if (!saves || job_.leads() || appears(options_.folder / FolderLock::file_name)) return;
    throw InputError(fmt::format(
        "--out: what rank 0 writes to {} is not seen here. Checkpoints need a file system that all "
        "nodes share; a run with --save-every never does not",
        options_.folder.string()));
  });
}

void Run::commit() {
  folder().commit_logs();
  token_contents_.value().remember();
}

void Run::leave() {
  on_leader([&] {
    folder().commit_logs();
    token_contents_.value().finish_if_near();
  });
}

void Run::end_tracking(Tracker::Ending ending) {
  // One long wait for rank 0 would count as a hang.
  if (tracker_) tracker_->end(ending, [&] { world_.any(true); });
  while (world_.any(false)) continue;
}

void Run::log_job(Index after_step) {
  nlohmann::ordered_json line{
      {"after_step", after_step},
      {"started", fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
      {"build", build_name()},
      {"processor", describe_tuned_kernels()},
      {"ranks", world_.size()},
      {"hosts", job_.hosts().names()},
      {"layout", job_.plan().to_json().at("layout")},
      {"keep", options_.keep > 0 ? Json(options_.keep) : Json("all")},
      {"epochs", length_.epochs()},
      {"identity", identity_}};
  if (!branch_record_.is_null()) line["from"] = branch_record_;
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
  say(fmt::format("{}{} after step {} from {} in {:.3f} s", prints_for_people() ? "start: " : "",
                  begins_branch_ ? "branched" : "resumed", manifest.progress.step, restored_,
                  loading.count()));
  for (const std::string& change :
       begins_branch_ ? Branch::differences_from(manifest, identity_, job_.inputs().recipe)
                      : differences(manifest.identity, identity_)) {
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

}  // namespace lockstep
