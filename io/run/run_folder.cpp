#include "io/run/run_folder.hpp"

#include <fmt/core.h>

#include <fstream>
#include <functional>

#include "io/run/run_log.hpp"

namespace lockstep {
namespace {

constexpr const char* identity_name = "identity.json";

FolderLock create_and_lock(const Path& folder) {
  try {
    make_folder(folder);
    return {folder, {}};
  } catch (const Error& failure) {
    throw InputError(fmt::format("--out: {}", failure.what()));
  }
}

std::string name_of_samples(Index step) { return fmt::format("step-{:08}.jsonl", step); }

bool has_step(const Json& line) {
  return line.is_object() && line.value("step", Json()).is_number_integer();
}

/// A new file in the folder that takes what one resume removes.
Path place_aside(const Path& aside, const Path& file) {
  make_folder(aside);
  return aside / file.filename();
}

void copy_end_aside(const File& file, Index first, const Path& aside) {
  const File copy = File::create(place_aside(aside, file.path()));
  std::vector<std::byte> chunk;
  for (const Index end = file.size(); first < end; first += std::ssize(chunk)) {
    chunk.resize(std::min(end - first, Index{1} << 20));
    file.read_at(first, chunk);
    copy.append(chunk);
  }
  copy.sync();
}

/// Cuts a log after its last whole line of a step up to `step`, and returns that line's step.
Index cut_log(const Path& path, Index step, const Path& aside) {
  if (!is_present(path)) return 0;
  const File file = File::update(path);
  std::ifstream lines(path);
  Index last_step = 0;
  Index kept_bytes = 0;
  Index bytes = 0;
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    bytes += std::ssize(line) + 1;
    const Json fields = Json::parse(line, nullptr, false);
    if (!has_step(fields)) continue;
    if (fields["step"] > step) break;
    last_step = fields["step"];
    kept_bytes = bytes;
  }
  if (!lines.is_open() || lines.bad()) throw Error("cannot read " + path.string());
  if (kept_bytes < file.size()) copy_end_aside(file, kept_bytes, aside);
  file.resize(kept_bytes);
  return last_step;
}

/// Takes out a last line that a kill has torn, and the lines that `is_undone` picks.
void drop_lines(const Path& path, const Path& aside,
                const std::function<bool(const Json&)>& is_undone) {
  if (!is_present(path)) return;
  const std::string text = read_bytes(path);
  std::string kept;
  std::string dropped;
  std::size_t at = 0;
  for (std::size_t end = 0; (end = text.find('\n', at)) != std::string::npos; at = end + 1) {
    const std::string_view line(&text[at], end + 1 - at);
    (is_undone(Json::parse(line, nullptr, false)) ? dropped : kept) += line;
  }
  if (kept == text) return;
  write_new_file(place_aside(aside, path), dropped + text.substr(at));
  replace_file(path, kept);
}

/// A fault stays on record although its step is taken again.
bool is_warning_after(const Json& event, Index step) {
  if (!has_step(event) || !event.contains("kind")) return false;
  return event["step"] > step && event["kind"] != "diverged" && event["kind"] != "hardware";
}

}  // namespace

std::map<Index, Path> sample_files(const Path& folder) {
  std::map<Index, Path> files;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "samples", absent)) {
    const std::string name = entry.path().filename();
    const Index step = name.starts_with("step-") ? std::strtoll(&name[5], nullptr, 10) : 0;
    if (name == name_of_samples(step)) files[step] = entry.path();
  }
  return files;
}

RunRecord RunRecord::read(const Path& folder) {
  std::error_code unreadable;
  if (exists(folder, unreadable) && !is_directory(folder, unreadable)) {
    throw InputError(fmt::format("--out: expected a folder, but {} is a file", folder.string()));
  }
  if (is_present(folder / identity_name)) {
    return {true, is_present(folder / "model"), read_json_object(folder / identity_name),
            read_log_objects(folder / "jobs.jsonl")};
  }
  const bool has_checkpoints = !Checkpoints(folder).steps().empty();
  for (const std::string name :
       {"metrics.jsonl", "recipe.yaml", "eval.jsonl", "resources.json", "jobs.jsonl",
        "events.jsonl", "best.json", "model", "model.partial", "checkpoints"}) {
    if (!is_present(folder / name) || (has_checkpoints && name != "model")) continue;
    throw InputError(
        fmt::format("--out: {} already holds a run (it has {}) but no {} to resume it by; choose "
                    "another folder",
                    folder.string(), name, identity_name));
  }
  return {has_checkpoints, false, {}};
}

RunFolder::RunFolder(const Path& folder)
    : folder_(folder), lock_(create_and_lock(folder)), known_bytes_of_jobs_(bytes_of_jobs()) {}

void RunFolder::begin(const Json& identity, const std::string& recipe, Index step) {
  require_lock();
  const Path aside = unused_name(folder_ / "earlier-logs" / fmt::format("after-step-{}", step));
  const auto move_aside = [&](const Path& file) { rename_durably(file, place_aside(aside, file)); };
  // The model goes first, or a kill could leave it looking like the new recipe's.
  if (is_present(model_folder())) {
    rename_durably(model_folder(), unused_name(folder_ / "earlier-model"));
  }
  remove_tree(folder_ / "model.partial");
  if (is_present(folder_ / "best.json")) move_aside(folder_ / "best.json");
  Checkpoints(folder_).remove_partials();
  const Path recipe_path = folder_ / "recipe.yaml";
  if (is_present(recipe_path) && read_bytes(recipe_path) != recipe) {
    const Path until = folder_ / fmt::format("recipe-until-step-{}.yaml", step);
    step > 0 ? rename_durably(recipe_path, unused_name(until)) : move_aside(recipe_path);
  }
  replace_file(folder_ / identity_name, identity.dump(2) + "\n");
  replace_file(recipe_path, recipe);
  File::update(folder_ / "metrics.jsonl");
  last_logged_step_ = cut_log(folder_ / "metrics.jsonl", step, aside);
  last_evaluated_step_ = cut_log(folder_ / "eval.jsonl", step, aside);
  drop_lines(folder_ / "jobs.jsonl", aside, [](const Json& /*job*/) { return false; });
  known_bytes_of_jobs_ = bytes_of_jobs();
  for (const auto& [sampled_step, file] : sample_files(folder_)) {
    if (sampled_step > step) rename_durably(file, place_aside(aside / "samples", file));
  }
  drop_lines(folder_ / "events.jsonl", aside,
             [&](const Json& event) { return is_warning_after(event, step); });
  const TensorBoardLog::Place end = std::max<TensorBoardLog::Place>(
      {last_logged_step_, false}, {last_evaluated_step_, last_evaluated_step_ > 0});
  tensorboard_.emplace(folder_ / "tensorboard", end)
      .catch_up(folder_ / "metrics.jsonl", folder_ / "eval.jsonl");
}

std::vector<Json> RunFolder::evaluations() const {
  std::vector<Json> all = read_log_objects(folder_ / "eval.jsonl");
  std::erase_if(all, std::not_fn(has_step));
  return all;
}

void RunFolder::log_step(const std::string& line) const {
  log("metrics.jsonl", line);
  tensorboard_.value().write(line, false);
}

void RunFolder::log_evaluation(const std::string& line) const {
  log("eval.jsonl", line);
  tensorboard_.value().write(line, true);
}

void RunFolder::write_samples(Index step, const std::string& lines) const {
  require_lock();
  make_folder(folder_ / "samples");
  replace_file(folder_ / "samples" / name_of_samples(step), lines);
}

void RunFolder::log_job(const std::string& line) {
  log("jobs.jsonl", line);
  known_bytes_of_jobs_ = bytes_of_jobs();
}

Index RunFolder::bytes_of_jobs() const {
  const Path jobs = folder_ / "jobs.jsonl";
  return is_present(jobs) ? File::open(jobs).size() : 0;
}

void RunFolder::require_lock() const {
  const std::lock_guard turn(lock_mutex_);
  const auto no_other_job_came = [&] {
    const Index bytes = bytes_of_jobs();
    return bytes == 0 || bytes == known_bytes_of_jobs_;
  };
  if (lock_.restore(no_other_job_came)) has_lost_lock_ = true;
  lock_.require_held();
}

void RunFolder::log(const char* name, const std::string& line) const {
  require_lock();
  File::update(folder_ / name).append(line + "\n");
}

void RunFolder::commit_logs() const {
  require_lock();
  for (const char* name : {"metrics.jsonl", "eval.jsonl", "jobs.jsonl", "events.jsonl"}) {
    if (is_present(folder_ / name)) File::update(folder_ / name).sync();
  }
}

}  // namespace lockstep
