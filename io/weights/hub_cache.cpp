#include "io/weights/hub_cache.hpp"

#include <fmt/core.h>
#include <wordexp.h>

#include <cstdlib>
#include <utility>
#include <vector>

#include "io/text/unicode.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// With `~` and variables expanded, as by huggingface_hub. No command is run, and the quotes keep
/// spaces and wildcards.
std::string expanded_path(const std::string& path) {
  const std::size_t home =
      path.starts_with('~') ? std::min(path.find('/'), path.size() - 1) + 1 : 0;
  const std::string rest = home < path.size() ? fmt::format("\"{}\"", path.substr(home)) : "";
  wordexp_t words{};
  if (wordexp((path.substr(0, home) + rest).c_str(), &words, WRDE_NOCMD | WRDE_UNDEF) != 0)
    return path;
  std::string result = words.we_wordc == 1 ? words.we_wordv[0] : path;
  wordfree(&words);
  return result;
}

/// The first of `variables` that is set names it. Otherwise it is `name` in Hugging Face's home.
Path cache_folder(std::initializer_list<const char*> variables, const Path& name) {
  std::vector<std::pair<const char*, Path>> places;
  places.reserve(variables.size() + 3);
  for (const char* variable : variables) places.emplace_back(variable, "");
  places.emplace_back("HF_HOME", name);
  places.emplace_back("XDG_CACHE_HOME", "huggingface" / name);
  places.emplace_back("HOME", ".cache/huggingface" / name);
  for (const auto& [variable, below] : places) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return Path(expanded_path(value)) / below;
  }
  return places.back().second;
}

/// Of a branch or tag, or else no path.
Path snapshot_of(const Path& repository, const std::string& revision) {
  std::error_code unreadable;
  const Path reference = repository / "refs" / revision;
  if (!is_regular_file(reference, unreadable)) return {};
  const std::string commit = read_bytes(reference);
  return repository / "snapshots" / commit.substr(0, commit.find_first_of(" \r\n"));
}

}  // namespace

Path hub_cache() { return cache_folder({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, "hub"); }

Path datasets_cache() { return cache_folder({"HF_DATASETS_CACHE"}, "datasets"); }

Path dataset_snapshot(const std::string& name) {
  std::error_code unreadable;
  const Path cached = hub_cache() / ("datasets--" + unicode::replaced(name, "/", "--"));
  if (Path main = snapshot_of(cached, "main"); is_directory(main, unreadable)) return main;
  // The datasets library fetches files by their commit, which leaves no name of a branch.
  Path latest;
  for (const auto& entry : std::filesystem::directory_iterator(cached / "snapshots", unreadable)) {
    if (latest.empty() || entry.last_write_time() > last_write_time(latest)) latest = entry.path();
  }
  return latest;
}

Path find_model(const std::string& name, const std::string& revision) {
  std::error_code unreadable;
  const Path folder(name);
  if (exists(folder / "identity.json", unreadable) && !exists(folder / "config.json", unreadable)) {
    throw InputError(fmt::format("{} is a run's folder; its model is {} once the run has finished",
                                 name, (folder / "model").string()));
  }
  if (is_directory(folder, unreadable)) return name;

  const Path cached = hub_cache() / ("models--" + unicode::replaced(name, "/", "--"));
  if (Path named = snapshot_of(cached, revision.empty() ? "main" : revision); !named.empty()) {
    return named;
  }
  if (revision.empty()) {
    throw InputError(fmt::format(
        "'{}' is neither a folder nor a model in the Hugging Face cache at {}; Lockstep "
        "downloads nothing, so fetch it first",
        name, hub_cache().string()));
  }
  Path snapshot = cached / "snapshots" / revision;
  if (is_directory(snapshot, unreadable)) return snapshot;
  throw InputError(fmt::format(
      "the adapter is for revision {} of '{}', which is not in the Hugging Face cache at {}; fetch "
      "that revision, or give the base model's folder as --model",
      revision, name, hub_cache().string()));
}

}  // namespace lockstep
