#include "io/sources/data_folder.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "io/sources/data_file_names.hpp"

namespace lockstep {
namespace {

bool is_data_subfolder(const Path& path) {
  std::error_code unreadable;
  return is_directory(path, unreadable);
}

/// What lies in a folder and below it.
class FolderTree {
 public:
  FolderTree(Path root, bool reads_any_text)
      : root_(std::move(root)), reads_any_text_(reads_any_text) {}

  /// Enters only those of the root's own subfolders for which `is_entered` holds.
  template <class Test>
  void walk(const Test& is_entered) {
    entered_.insert(weakly_canonical(root_));
    for (const Path& path : visible_in(root_)) {
      if (is_data_subfolder(path) && !is_tool_folder(path) && !is_entered(path)) {
        passed_folders.push_back(relative(path).string());
      } else {
        add(path);
      }
    }
  }
  Path relative(const Path& path) const { return path.lexically_relative(root_); }

  std::vector<Path> files;
  std::vector<std::string> side_files;
  std::vector<std::string> passed_folders;

 private:
  /// A run may write its logs and its model into the folder of its own data.
  static bool is_tool_folder(const Path& folder) {
    std::error_code unreadable;
    return folder.filename().string().starts_with("__") ||
           exists(folder / "recipe.yaml", unreadable) ||
           exists(folder / "tokenizer_config.json", unreadable) ||
           exists(folder / "model.safetensors", unreadable);
  }

  void add(const Path& path) {
    const bool is_folder = is_data_subfolder(path);
    if (is_folder ? is_tool_folder(path) : is_side_file(path, reads_any_text_)) {
      side_files.push_back(relative(path).string());
    } else if (!is_folder) {
      files.push_back(path);
    } else if (entered_.insert(weakly_canonical(path)).second) {  // A link may lead back.
      for (const Path& inner : visible_in(path)) add(inner);
    }
  }

  Path root_;
  bool reads_any_text_;
  std::set<Path> entered_;
};

/// The shards that `Dataset.save_to_disk` wrote, if it wrote this folder.
std::optional<std::vector<Path>> saved_shards(const Path& folder) {
  const Path path = folder / "state.json";
  if (!is_present(path) || read_bytes(path).find("\"_data_files\"") == std::string::npos) return {};
  const Json state = read_json_object(path);
  return reading_json(path, [&] {
    if (!field_of(state, "_indices_data_files").empty() ||
        !field_of(state, "_indices_files").empty()) {
      throw InputError(
          "its \"_indices\" choose and order the rows, as only early versions of the datasets "
          "library wrote them; call flatten_indices() and save it again");
    }
    std::vector<Path> shards;
    for (const Json& shard : state.at("_data_files")) {
      shards.push_back(folder / shard.at("filename").get<std::string>());
    }
    return shards;
  });
}

std::optional<DataEntry> read_saved_dataset(const Path& folder, const SplitRequest& request) {
  if (const auto shards = saved_shards(folder)) {
    if (request.split.empty()) return DataEntry{request.name, shards.value(), {}};
    return choose_split({{"train", shards.value()}}, request);
  }
  const Path path = folder / "dataset_dict.json";
  if (!is_present(path)) return {};
  const Json dictionary = read_json_object(path);
  std::vector<DataSplit> splits;
  for (const std::string& name : reading_json(
           path, [&] { return dictionary.at("splits").get<std::vector<std::string>>(); })) {
    splits.push_back({name, saved_shards(folder / name).value_or(std::vector<Path>())});
  }
  return choose_split(splits, request);
}

using FilesBySplit = std::map<std::string, std::vector<Path>>;

std::vector<DataSplit> as_splits(const FilesBySplit& files) {
  std::vector<DataSplit> splits;
  splits.reserve(files.size());
  for (const auto& [name, own] : files) splits.push_back({name, own});
  std::stable_partition(splits.begin(), splits.end(),
                        [](const DataSplit& split) { return split.name == "train"; });
  return splits;
}

/// `push_to_hub` names them so, and the split may have any name. Empty for other files.
std::string split_of_pushed_shard(const Path& relative) {
  const char* ending = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  const std::string name = relative.filename().string();
  for (std::size_t at = 1; relative.parent_path() == "data" && at < name.size(); ++at) {
    if (fnmatch(ending, name.c_str() + at, 0) == 0) return name.substr(0, at);
  }
  return "";
}

/// The name of a folder comes before that of the file.
std::string split_in_path(const Path& relative, bool only_folders) {
  for (const Path& name : only_folders ? relative.parent_path() : relative) {
    if (std::string split = split_named_in(name.string()); !split.empty()) return split;
  }
  return "";
}

/// Those that belong to no split are under the empty name.
template <class SplitOf>
FilesBySplit files_by_split(const FolderTree& tree, const SplitOf& split_of) {
  FilesBySplit files;
  for (const Path& file : tree.files) files[split_of(tree.relative(file))].push_back(file);
  return files;
}

bool names_a_split(const FilesBySplit& files) { return files.size() > files.count(""); }

std::vector<DataSplit> splits_in_card(const CardConfig& config, const FolderTree& tree) {
  std::vector<DataSplit> splits;
  for (const auto& [name, patterns] : config.splits) {
    std::vector<Path> files;
    std::set<Path> taken;
    for (const std::string& pattern : patterns) {
      bool fits_any = false;
      for (const Path& file : tree.files) {
        if (!fits_card_pattern(tree.relative(file), pattern)) continue;
        fits_any = true;
        if (taken.insert(file).second) files.push_back(file);
      }
      if (fits_any) continue;
      files.clear();  // A part of it was not fetched.
      break;
    }
    splits.push_back({name, std::move(files)});
  }
  return splits;
}

/// A repository may hold its rows in several formats.
void keep_commonest_format(DataEntry& entry) {
  const auto format_of = [](const Path& file) {
    const std::string ending = ending_of(file);
    return ending == ".jsonl" || ending == ".ndjson" ? ".json" : ending;
  };
  std::map<std::string, Index> counts;
  for (const Path& file : entry.files) ++counts[format_of(file)];
  const auto rank = [&](const Path& file) {
    const std::string format = format_of(file);
    return std::tuple(has_data_ending(file) && !is_markdown(file), counts[format],
                      format == ".parquet", format == ".arrow", format == ".json");
  };
  if (counts.size() < 2) return;
  const std::string kept = format_of(std::ranges::max(entry.files, {}, rank));
  std::vector<std::string> names;
  std::erase_if(entry.files, [&](const Path& file) {
    if (format_of(file) == kept) return false;
    names.push_back(file.filename().string());
    return true;
  });
  entry.notes.push_back(
      fmt::format("left out of {}, as in another format: {}", entry.name, some_of(names)));
}

void note_left_out(DataEntry& entry, const FolderTree& tree, const std::vector<Path>& unsplit) {
  if (!tree.side_files.empty()) {
    entry.notes.push_back(
        fmt::format("left out of {}, as not data: {}", entry.name, some_of(tree.side_files)));
  }
  std::vector<std::string> names;
  names.reserve(unsplit.size());
  for (const Path& file : unsplit) names.push_back(tree.relative(file).string());
  if (!names.empty()) {
    entry.notes.push_back(
        fmt::format("left out of {}, as in no split: {}", entry.name, some_of(names)));
  }
  if (!tree.passed_folders.empty()) {
    entry.notes.push_back(fmt::format(
        "warning: {0} has data of its own, so these folders in it are left out ('{0}/*' reads them "
        "too): {1}",
        entry.name, some_of(tree.passed_folders)));
  }
}

std::vector<Path> take_unsplit(FilesBySplit& files) {
  auto node = files.extract("");
  return node ? std::move(node.mapped()) : std::vector<Path>();
}

/// Notes lie beside records, while Markdown alone or with plain text is a set of documents.
void leave_out_markdown(FolderTree& tree) {
  const auto is_prose = [](const Path& file) {
    return is_markdown(file) || ending_of(file) == ".txt";
  };
  const auto prose = std::ranges::count_if(tree.files, is_prose);
  if (prose == std::ssize(tree.files)) return;
  for (const Path& file : tree.files) {
    if (is_markdown(file)) tree.side_files.push_back(tree.relative(file).string());
  }
  std::erase_if(tree.files, is_markdown);
}

/// Names are a weaker sign in a user's folder than in a repository: most files may have none.
DataEntry read_plain_folder(const Path& folder, const SplitRequest& request) {
  const bool has_own_data =
      !request.reads_any_text() && std::ranges::any_of(visible_in(folder), [](const Path& path) {
        return !is_data_subfolder(path) && !is_side_file(path, false) && !is_markdown(path);
      });
  FolderTree tree(folder, request.reads_any_text());
  tree.walk([&](const Path& inner) {
    return !has_own_data || !split_named_in(inner.filename().string()).empty();
  });
  if (!request.reads_any_text()) leave_out_markdown(tree);

  FilesBySplit files = files_by_split(tree, [&](const Path& relative) {
    // A document such as "training-tips.md" has a title for its name.
    const bool is_document = is_markdown(relative) ||
                             (request.text_unit == TextUnit::file && !has_data_ending(relative));
    const std::string stem = relative.stem().string();
    return split_in_path(relative, is_document && split_named_in(stem) != stem);
  });
  std::vector<Path> unsplit = take_unsplit(files);
  const bool has_training = files.contains("train");
  const bool has_held_out = files.size() > files.count("train");
  const bool is_one_set = request.use == DataUse::training
                              ? !has_held_out || (files.size() == 1 && unsplit.empty())
                              : !has_held_out || !has_training;
  DataEntry entry{request.name, tree.files, {}};
  if (request.split == "all" || tree.files.empty() || (request.split.empty() && is_one_set)) {
    unsplit.clear();
  } else {
    if (!unsplit.empty() &&
        (!has_training || !has_held_out || 2 * unsplit.size() > tree.files.size())) {
      std::vector<Path>& training = files["train"];
      training.insert(training.end(), unsplit.begin(), unsplit.end());
      std::ranges::sort(training);
      unsplit.clear();
    }
    entry = choose_split(as_splits(files), request);
  }
  note_left_out(entry, tree, unsplit);
  return entry;
}

bool has_pushed_shards(const Path& folder) {
  return is_data_subfolder(folder / "data") &&
         std::ranges::any_of(visible_in(folder / "data"), [&](const Path& file) {
           return !split_of_pushed_shard(file.lexically_relative(folder)).empty();
         });
}

}  // namespace

DataEntry read_data_folder(const Path& folder, SplitRequest request) {
  if (has_pushed_shards(folder) || !DatasetCard::read(folder).configs.empty()) {
    return read_data_repository(folder, std::move(request));
  }
  request.choose_config({"default"}, "default");
  if (auto saved = read_saved_dataset(folder, request)) return std::move(saved).value();
  return read_plain_folder(folder, request);
}

DataEntry read_data_repository(const Path& folder, SplitRequest request) {
  DatasetCard card = DatasetCard::read(folder);
  const bool has_configs = !card.configs.empty();
  if (!has_configs) card.configs.push_back({"default", folder});
  const CardConfig& config = request.choose_config(card);
  if (!has_configs) {
    if (auto saved = read_saved_dataset(folder, request)) return std::move(saved).value();
  }
  if (!config.unread_setting.empty()) {
    throw InputError(fmt::format(
        "{}: the setting \"{}\" would change the rows, and Lockstep does not apply it; load the "
        "data set once with the datasets library, or name its files",
        (folder / "README.md").string(), config.unread_setting));
  }
  FolderTree tree(config.folder, request.reads_any_text());
  if (is_data_subfolder(config.folder)) tree.walk([](const Path&) { return true; });

  std::vector<DataSplit> splits = splits_in_card(config, tree);
  std::vector<Path> unsplit;
  if (splits.empty()) {
    FilesBySplit files = files_by_split(tree, split_of_pushed_shard);
    for (const bool only_folders : {true, false}) {
      if (names_a_split(files)) break;
      files =
          files_by_split(tree, [&](const Path& path) { return split_in_path(path, only_folders); });
    }
    unsplit = take_unsplit(files);
    if (files.empty()) files["train"] = std::exchange(unsplit, {});
    splits = as_splits(files);
  }
  DataEntry entry = choose_split(splits, request);
  keep_commonest_format(entry);
  note_left_out(entry, tree, unsplit);
  return entry;
}

std::vector<Path> visible_in(const Path& folder) {
  std::vector<Path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  if (error) throw InputError(fmt::format("cannot list {}: {}", folder.string(), error.message()));
  std::ranges::sort(paths);
  return paths;
}

}  // namespace lockstep
