#include "io/weights/hub_cache.hpp"

#include <fmt/core.h>
#include <wordexp.h>

#include <cstdlib>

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

Path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return Path(expanded_path(value)) / below;
  }
  return ".cache/huggingface/hub";
}

}  // namespace

Path find_model(const std::string& name, const std::string& revision) {
  std::error_code unreadable;
  if (is_directory(Path(name), unreadable)) return name;

  const Path cached = hub_cache() / ("models--" + unicode::replaced(name, "/", "--"));
  const Path reference = cached / "refs" / (revision.empty() ? "main" : revision);
  if (is_regular_file(reference, unreadable)) {
    const std::string commit = read_bytes(reference);
    return cached / "snapshots" / commit.substr(0, commit.find_first_of(" \r\n"));
  }
  if (revision.empty()) {
    throw InputError(fmt::format(
        "--model: '{}' is neither a folder nor a model in the Hugging Face cache at {}; Lockstep "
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
