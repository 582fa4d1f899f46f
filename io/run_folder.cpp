#include "io/run_folder.hpp"

#include <fmt/core.h>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

Path claim(const Path& folder, std::string_view recipe) {
  RunFolder::require_free(folder);
  std::error_code error;
  create_directories(folder, error);
  if (error) {
    throw InputError(fmt::format("--out: cannot create {}: {}", folder.string(), error.message()));
  }
  try {
    write_new_file(folder / "recipe.yaml", recipe);
  } catch (const Error& failure) {
    throw InputError(fmt::format("--out: {}", failure.what()));
  }
  return folder;
}

}  // namespace

void RunFolder::require_free(const Path& folder) {
  std::error_code unreadable;
  if (exists(folder, unreadable) && !is_directory(folder, unreadable)) {
    throw InputError(fmt::format("--out: expected a folder, but {} is a file", folder.string()));
  }
  for (const char* name : {"metrics.jsonl", "recipe.yaml", "eval.jsonl", "resources.json", "model",
                           "model.partial", "checkpoints"}) {
    if (exists(symlink_status(folder / name, unreadable))) {
      throw InputError(
          fmt::format("--out: {} already holds a run (it has {}); choose another folder",
                      folder.string(), name));
    }
  }
}

RunFolder::RunFolder(const Path& folder, std::string_view recipe)
    : folder_(claim(folder, recipe)), metrics_(File::create(folder_ / "metrics.jsonl")) {}

void RunFolder::log_evaluation(const std::string& line) {
  if (!evaluations_) evaluations_.emplace(File::create(folder_ / "eval.jsonl"));
  evaluations_->append(line + "\n");
}

}  // namespace lockstep
