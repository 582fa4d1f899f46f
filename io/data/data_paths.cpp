#include "io/data/data_paths.hpp"

#include <fmt/core.h>
#include <glob.h>

#include <algorithm>
#include <set>

#include "io/data/token_companions.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<Path> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<Path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

std::vector<Path> files_in(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (!hidden && !entry.is_directory()) paths.push_back(entry.path());
  }
  if (error) throw InputError(fmt::format("cannot list {}: {}", folder.string(), error.message()));
  return paths;
}

std::vector<Path> files_meant_by(const std::string& name) {
  std::error_code unreadable;
  if (is_directory(Path(name), unreadable)) return files_in(name);
  if (exists(Path(name), unreadable)) return {name};
  if (is_present(name + ".idx")) return {name + ".idx"};  // Megatron names its data by this prefix.
  if (name.find_first_of("*?[") != std::string::npos) return matches_of(name);
  return {name};
}

}  // namespace

std::vector<DataEntry> expand_data_paths(const std::vector<std::string>& names, DataUse,
                                         bool follows_first_release) {
  std::vector<DataEntry> entries;
  for (const std::string& name : names) {
    std::vector<Path> paths = files_meant_by(name);
    if (paths.empty()) throw InputError(fmt::format("there are no files in {}", name));
    std::ranges::sort(paths);
    entries.push_back({name, std::move(paths), {}});
  }
  // The shell expands patterns too, so companions are dropped however they came.
  const std::vector<Path> all = files_of(entries);
  const std::set<Path> given(all.begin(), all.end());
  for (DataEntry& entry : entries) {
    std::erase_if(entry.files, [&](const Path& path) {
      return given.contains(token_file_of(path, follows_first_release));
    });
    for (Path& path : entry.files) {
      if (path.extension() == ".idx") path = token_file_of(path, follows_first_release);
    }
  }
  return entries;
}

std::vector<Path> files_of(const std::vector<DataEntry>& entries) {
  std::vector<Path> all;
  for (const DataEntry& entry : entries)
    all.insert(all.end(), entry.files.begin(), entry.files.end());
  return all;
}

}  // namespace lockstep
