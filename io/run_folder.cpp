#include "io/run_folder.hpp"

#include <fmt/core.h>

#include <fstream>
#include <functional>

#include "io/run_log.hpp"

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

bool has_step(const Json& line) {
  return line.is_object() && line.value("step", Json()).is_number_integer();
}

/// Cuts a log after its last whole line of a step up to `step`, and returns that line's step.
Index cut_log(const Path& path, Index step) {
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
  file.resize(kept_bytes);
  return last_step;
}

/// Removes a last line that a kill has torn, and the lines that `is_undone` picks.
void drop_lines(const Path& path, const std::function<bool(const Json&)>& is_undone) {
  if (!is_present(path)) return;
  const std::string text = read_bytes(path);
  std::string kept;
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    const std::string_view line(&text[at], end + 1 - at);
    if (!is_undone(Json::parse(line, nullptr, false))) kept += line;
  }
  if (kept != text) replace_file(path, kept);
}

/// A fault stays on record although its step is taken again.
bool is_warning_after(const Json& event, Index step) {
  if (!has_step(event) || !event.contains("kind")) return false;
  return event["step"] > step && event["kind"] != "diverged" && event["kind"] != "hardware";
}

}  // namespace

RunRecord RunRecord::read(const Path& folder) {
  std::error_code unreadable;
  if (exists(folder, unreadable) && !is_directory(folder, unreadable)) {
    throw InputError(fmt::format("--out: expected a folder, but {} is a file", folder.string()));
  }
  if (is_present(folder / identity_name)) {
    return {true, is_present(folder / "model"), read_json_object(folder / identity_name)};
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

RunFolder::RunFolder(const Path& folder) : folder_(folder), lock_(create_and_lock(folder)) {}

void RunFolder::begin(const Json& identity, const std::string& recipe, Index step) {
  // The model goes first, or a kill could leave it looking like the new recipe's.
  if (is_present(model_folder())) {
    rename_durably(model_folder(), unused_name(folder_ / "earlier-model"));
  }
  remove_tree(folder_ / "model.partial");
  remove_tree(folder_ / "best.json");
  Checkpoints(folder_).remove_partials();
  const Path recipe_path = folder_ / "recipe.yaml";
  if (step > 0 && is_present(recipe_path) && read_bytes(recipe_path) != recipe) {
    rename_durably(recipe_path,
                   unused_name(folder_ / fmt::format("recipe-until-step-{}.yaml", step)));
  }
  replace_file(folder_ / identity_name, identity.dump(2) + "\n");
  replace_file(recipe_path, recipe);
  File::update(folder_ / "metrics.jsonl");
  last_logged_step_ = cut_log(folder_ / "metrics.jsonl", step);
  last_evaluated_step_ = cut_log(folder_ / "eval.jsonl", step);
  drop_lines(folder_ / "jobs.jsonl", [](const Json& /*job*/) { return false; });
  drop_lines(folder_ / "events.jsonl",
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

void RunFolder::log(const char* name, const std::string& line) const {
  lock_.require_held();
  File::update(folder_ / name).append(line + "\n");
}

void RunFolder::commit_logs() const {
  lock_.require_held();
  for (const char* name : {"metrics.jsonl", "eval.jsonl", "jobs.jsonl", "events.jsonl"}) {
    if (is_present(folder_ / name)) File::update(folder_ / name).sync();
  }
}

}  // namespace lockstep
