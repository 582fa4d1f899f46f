#include "io/sources/cached_dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "io/sources/data_folder.hpp"
#include "io/weights/hub_cache.hpp"

namespace lockstep {
namespace {

/// "owner/MyData" has the folder "owner___my_data".
std::string arrow_cache_name(const std::string& name) {
  const std::size_t slash = name.find('/');
  const std::size_t start = slash == std::string::npos ? 0 : slash + 1;
  std::string folder = start == 0 ? "" : name.substr(0, slash) + "___";
  const auto letter = [&](std::size_t at) { return static_cast<unsigned char>(name[at]); };
  for (std::size_t at = start; at < name.size(); ++at) {
    const bool starts_word =
        at > start && std::isupper(letter(at)) != 0 && std::isalnum(letter(at - 1)) != 0 &&
        (std::isupper(letter(at - 1)) == 0 || std::islower(letter(at + 1)) != 0);
    if (starts_word) folder += '_';
    folder += static_cast<char>(std::tolower(letter(at)));
  }
  return folder;
}

std::vector<Path> cache_folders_in(const Path& folder) {
  std::error_code unreadable;
  if (!is_directory(folder, unreadable)) return {};
  std::vector<Path> inner = visible_in(folder);
  std::erase_if(inner, [&](const Path& path) { return !is_directory(path, unreadable); });
  return inner;
}

/// What `load_dataset` made of each config, in CONFIG/VERSION/COMMIT: of this commit if it is
/// there, or else the latest.
std::map<std::string, Path> built_configs(const std::string& name, const Path& commit) {
  std::map<std::string, Path> built;
  const auto rank = [&](const Path& folder) {
    return std::pair(folder.filename() == commit, last_write_time(folder));
  };
  for (const Path& config : cache_folders_in(datasets_cache() / arrow_cache_name(name))) {
    for (const Path& version : cache_folders_in(config)) {
      for (const Path& folder : cache_folders_in(version)) {
        const Path info = folder / "dataset_info.json";
        if (folder.extension() == ".incomplete" || !is_present(info)) continue;
        // One that was loaded with arguments of its own has a hash after its name.
        if (field_of(read_json_object(info), "config_name") != config.filename().string()) continue;
        Path& best = built.try_emplace(config.filename().string(), folder).first->second;
        if (rank(folder) > rank(best)) best = folder;
      }
    }
  }
  return built;
}

DataEntry read_built_config(const Path& folder, const SplitRequest& request) {
  const Path path = folder / "dataset_info.json";
  const Json info = read_json_object(path);
  const std::vector<DataSplit> splits = reading_json(path, [&] {
    const Json own_name = field_of(info, "dataset_name");
    const std::string prefix = arrow_cache_name(
        (own_name.is_null() ? info.at("builder_name") : own_name).get<std::string>());
    std::vector<DataSplit> all;
    for (const auto& split : info.at("splits").items()) {
      const std::size_t shards =
          std::max<std::size_t>(field_of(split.value(), "shard_lengths").size(), 1);
      all.push_back({split.key(), {}});
      for (std::size_t shard = 0; shard < shards; ++shard) {
        const std::string number = shards > 1 ? fmt::format("-{:05}-of-{:05}", shard, shards) : "";
        all.back().files.push_back(folder /
                                   fmt::format("{}-{}{}.arrow", prefix, split.key(), number));
      }
    }
    return all;
  });
  return choose_split(splits, request);
}

/// A download may have been stopped, or limited to some files.
void require_all_shards(const DataEntry& entry) {
  std::map<std::pair<Path, Index>, Index> found;  // By the start of their names, and their count.
  for (const Path& file : entry.files) {
    const std::string name = file.filename().string();
    const std::size_t at = name.rfind("-of-");
    Index count = 0;
    if (at == std::string::npos || at == 0) continue;
    std::from_chars(name.data() + at + 4, name.data() + name.size(), count);
    const std::size_t number = name.find_last_not_of("0123456789", at - 1) + 1;
    if (number < at) ++found[{file.parent_path() / name.substr(0, number), count}];
  }
  for (const auto& [shards, count] : found) {
    if (count >= shards.second) continue;
    throw InputError(fmt::format(
        "the cache has {} of the {} files of {}; fetch the others, or name these as '{}*'", count,
        shards.second, entry.name, shards.first.string()));
  }
}

}  // namespace

std::optional<DataEntry> read_cached_dataset(SplitRequest request) {
  const Path snapshot = dataset_snapshot(request.name);
  const std::map<std::string, Path> built = built_configs(request.name, snapshot.filename());
  if (snapshot.empty() && built.empty()) return std::nullopt;

  const DatasetCard card = snapshot.empty() ? DatasetCard() : DatasetCard::read(snapshot);
  if (!card.configs.empty()) {
    request.choose_config(card);
  } else if (!built.empty()) {
    std::vector<std::string> names;
    names.reserve(built.size());
    for (const auto& config : built) names.push_back(config.first);
    request.choose_config(names, built.contains("default") ? "default" : "");
  }
  if (const auto found = built.find(request.config); found != built.end()) {
    return read_built_config(found->second, request);
  }
  DataEntry entry = read_data_repository(snapshot, request);
  require_all_shards(entry);
  return entry;
}

}  // namespace lockstep
