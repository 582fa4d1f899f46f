#include "io/data/data_paths.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glob.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/sources/cached_dataset.hpp"
#include "io/sources/data_file_names.hpp"
#include "io/sources/data_folder.hpp"
#include "io/sources/token_companions.hpp"
#include "io/weights/hub_cache.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::vector<Path> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<Path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(paths);
  return paths;
}

bool names_folder(const Path& path) {
  std::error_code unreadable;
  return is_directory(path, unreadable);
}

/// What a shell would make of the name.
std::vector<Path> paths_meant_by(const std::string& name) {
  std::error_code unreadable;
  if (exists(Path(name), unreadable)) return {name};
  if (is_present(name + ".idx")) return {name + ".idx"};  // Megatron names its data by this prefix.
  const std::size_t wildcard = name.find_first_of("*?[");
  // A bracket after a colon is that of "train[:10%]", and is refused with the split.
  const bool is_slice = name.ends_with(']') && name.find(':') < wildcard;
  return wildcard == std::string::npos || is_slice ? std::vector<Path>{name} : matches_of(name);
}

/// A folder's own name may have colons.
SplitRequest request_in(const std::string& name, DataUse use, TextUnit text_unit) {
  SplitRequest request{name, "", "", use, text_unit};
  for (std::string* part : {&request.split, &request.config}) {
    const std::size_t slice =
        request.name.ends_with(']') ? request.name.rfind('[') : std::string::npos;
    const std::size_t colon = request.name.find_last_of(":/", slice);
    if (names_folder(request.name) || colon == std::string::npos || request.name[colon] == '/')
      break;
    *part = request.name.substr(colon + 1);
    request.name.resize(colon);
  }
  return request;
}

bool could_name_dataset(const std::string& name) {
  return !name.empty() && !name.starts_with('/') && !name.starts_with('.') &&
         std::ranges::count(name, '/') <= 1;
}

DataEntry expand_path(const Path& path, DataUse use, const RecordFormat& format) {
  DataEntry alone{path.string(), {path}, {}};
  if (names_folder(path) && format.encoding.follows_first_release) {
    alone.files = visible_in(path);
    std::erase_if(alone.files, names_folder);
    return alone;
  }
  if (!names_folder(path) && is_present(path)) return alone;
  const SplitRequest request = request_in(path.string(), use, format.text_unit);
  if (names_folder(request.name)) return read_data_folder(request.name, request);
  if (is_present(request.name)) {
    throw InputError(
        fmt::format("{} is a file, and only folders and data sets have splits", request.name));
  }
  if (!could_name_dataset(request.name)) return alone;
  if (auto cached = read_cached_dataset(request)) return std::move(cached).value();
  // Opening it will say that it is missing.
  if (has_data_ending(request.name) || alone.name.find_first_of("/:") == std::string::npos)
    return alone;
  throw InputError(
      fmt::format("'{}' is not a file, a folder or a data set in the Hugging Face caches at {} and "
                  "{}; Lockstep downloads nothing, so fetch it first",
                  request.name, hub_cache().string(), datasets_cache().string()));
}

/// Without the slash that a shell may put after a folder.
Path bare_path(const Path& path) { return path.has_filename() ? path : path.parent_path(); }

/// A pattern takes in all that lies beside the data, and also its held-out splits.
class NamedTogether {
 public:
  NamedTogether(const std::vector<std::vector<Path>>& named, DataUse use,
                const RecordFormat& format)
      : reads_any_text_(format.text_unit != TextUnit::by_ending) {
    if (format.encoding.follows_first_release) return;
    for (const std::vector<Path>& paths : named) {
      for (const Path& path : paths) {
        if (is_side_path(path)) continue;
        const Path bare = bare_path(path);
        ++data_in_[bare.parent_path()];
        if (use == DataUse::training && split_of(bare) == "train") {
          with_training_.insert(bare.parent_path());
        }
      }
    }
  }

  bool is_left_out(const Path& path) const {
    return is_side_path(path) && data_in_.contains(bare_path(path).parent_path());
  }
  bool has_company(const Path& path) const {
    const auto found = data_in_.find(bare_path(path).parent_path());
    return found != data_in_.end() && found->second > 1;
  }
  bool looks_held_out(const Path& path) const {
    const std::string split = split_of(bare_path(path));
    return with_training_.contains(bare_path(path).parent_path()) && !split.empty() &&
           split != "train";
  }

 private:
  static std::string split_of(const Path& path) {
    const std::string name = path.filename().string();
    return is_markdown(path) || name.find(':') != std::string::npos ? "" : split_named_in(name);
  }
  bool is_side_path(const Path& path) const {
    if (names_folder(path)) return bare_path(path).filename() == "__pycache__";
    return is_side_file(path, reads_any_text_) && is_present(path);
  }

  bool reads_any_text_;
  std::map<Path, Index> data_in_;  ///< By folder.
  std::set<Path> with_training_;
};

DataEntry expand_name(const std::string& name, const std::vector<Path>& paths,
                      const NamedTogether& together, DataUse use, const RecordFormat& format) {
  if (paths.empty()) throw InputError(fmt::format("there are no files in {}", name));
  DataEntry entry{name, {}, {}};
  std::vector<std::string> left_out;
  std::vector<std::string> held_out;
  for (const Path& path : paths) {
    if (together.is_left_out(path)) {
      left_out.push_back(path.string());
      continue;
    }
    if (together.looks_held_out(path)) held_out.push_back(path.string());
    const DataEntry part = expand_path(path, use, format);
    if (part.files.empty() && (part.notes.empty() || !together.has_company(path))) {
      throw InputError(fmt::format("there are no files in {}{}{}", path.string(),
                                   part.notes.empty() ? "" : " to read; ",
                                   fmt::join(part.notes, "; ")));
    }
    entry.files.insert(entry.files.end(), part.files.begin(), part.files.end());
    entry.notes.insert(entry.notes.end(), part.notes.begin(), part.notes.end());
  }
  if (!left_out.empty()) entry.notes.push_back("left out, as not data: " + some_of(left_out));
  if (!held_out.empty()) {
    entry.notes.push_back(
        "warning: --data names what looks like a held-out split, and trains on it unless "
        "--eval-data names it too: " +
        some_of(held_out));
  }
  return entry;
}

/// The shell expands patterns too, so the companions of token files are dropped however they came.
void leave_out_companions(std::vector<DataEntry>& entries, bool follows_first_release) {
  const std::vector<Path> all = files_of(entries);
  const std::set<Path> given(all.begin(), all.end());
  for (DataEntry& entry : entries) {
    std::vector<std::string> unread;
    std::erase_if(entry.files, [&](const Path& path) {
      if (!given.contains(token_file_of(path, follows_first_release))) return false;
      // An index or a mask is read with its tokens.
      if (path.extension() != ".idx" && path.extension() != ".npy") unread.push_back(path.string());
      return true;
    });
    if (!unread.empty()) {
      entry.notes.push_back("left out, as describing a token file: " + some_of(unread));
    }
    for (Path& path : entry.files) {
      if (path.extension() == ".idx") path = token_file_of(path, follows_first_release);
    }
  }
}

}  // namespace

std::vector<DataEntry> expand_data_paths(const std::vector<std::string>& names, DataUse use,
                                         const RecordFormat& format) {
  std::vector<std::vector<Path>> named(names.size());
  std::ranges::transform(names, named.begin(), paths_meant_by);
  const NamedTogether together(named, use, format);
  std::vector<DataEntry> entries;
  entries.reserve(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    entries.push_back(expand_name(names[i], named[i], together, use, format));
  }
  leave_out_companions(entries, format.encoding.follows_first_release);
  return entries;
}

std::vector<Path> files_of(const std::vector<DataEntry>& entries) {
  std::vector<Path> all;
  for (const DataEntry& entry : entries)
    all.insert(all.end(), entry.files.begin(), entry.files.end());
  return all;
}

}  // namespace lockstep
