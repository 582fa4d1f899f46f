#include "app/training/token_contents.hpp"

#include <algorithm>

#include "app/inputs/identity.hpp"
#include "app/terminal/progress_bar.hpp"
#include "app/terminal/stop_signals.hpp"
#include "io/checkpoint/manifest.hpp"

namespace lockstep {
namespace {

constexpr Index most_bytes_hashed_at_start = Index{1} << 28;
constexpr Index most_bytes_hashed_at_stop = Index{1} << 31;

bool has_same_samples(const std::string& option, const Json& one, const Json& other) {
  return fingerprint_in(one, option) == fingerprint_in(other, option);
}

}  // namespace

TokenContents::TokenContents(const Inputs& inputs, const Path& folder)
    : path_(folder / "token-files.json") {
  files_["data"] = inputs.data.token_files();
  if (inputs.eval_data) files_["eval-data"] = inputs.eval_data->token_files();
  std::erase_if(files_, [](const auto& entry) { return entry.second.empty(); });
  if (is_present(path_)) remembered_ = Json::parse(read_bytes(path_), nullptr, false);

  for (const auto& [option, files] : files_) {
    for (const Json& entry : field_of(remembered_, option)) {
      const Json stamp = field_of(entry, "stamp");
      const Json hash = field_of(entry, "hash");
      const Json done = field_of(entry, "bytes_hashed");
      if (stamp.is_string() && hash.is_number_unsigned() && done.is_number_unsigned()) {
        hashes_[stamp] = {std::max<Index>(done.get<Index>(), 0), hash};
      }
    }
  }
  if (bytes_left() > most_bytes_hashed_at_start) return;
  for (const auto& [option, files] : files_) {
    for (const WatchedFile& file : files) hash_of(file);
  }
}

WatchedFile::Hashed TokenContents::hashed_part(const WatchedFile& file) {
  const std::lock_guard lock(mutex_);
  return hashes_[file.stamp()];
}

Index TokenContents::bytes_left() {
  std::map<std::string, Index> by_stamp;  // Held-out rows share their files with the others.
  for (const auto& [option, files] : files_) {
    for (const WatchedFile& file : files)
      by_stamp[file.stamp()] = file.bytes - hashed_part(file).bytes;
  }
  Index bytes = 0;
  for (const auto& [stamp, own] : by_stamp) bytes += own;
  return bytes;
}

std::uint64_t TokenContents::hash_of(const WatchedFile& file) {
  if (is_hashed(file)) return hashed_part(file).hash;
  return file.hash_rest(hashed_part(file), [&](const WatchedFile::Hashed& done) {
    if (is_closing_) throw Error("the job ends");
    if (!is_in_background_) throw_if_stopping();
    const std::lock_guard lock(mutex_);
    hashes_[file.stamp()] = done;
  });
}

void TokenContents::complete(Json& identity, const Json& earlier) {
  for (const auto& [option, files] : files_) {
    const std::string name = token_files_name(option);
    const bool is_needed =
        !fingerprint_in(earlier, name).is_null() && has_same_samples(option, identity, earlier);
    const auto is_known = [&](const WatchedFile& file) { return is_hashed(file); };
    if (!is_needed && !std::ranges::all_of(files, is_known)) continue;
    const ProgressBar bar("comparing the token files", 0);
    std::string hashes;
    for (const WatchedFile& file : files) hashes += in_hex(hash_of(file));
    identity["fingerprints"][name] = in_hex(checksum_of(hashes));
  }
}

std::vector<std::string> TokenContents::doubts(const Json& identity, const Json& earlier) {
  std::vector<std::string> all;
  for (const auto& [option, files] : files_) {
    const Json entries = field_of(remembered_, option);
    if (!fingerprint_in(earlier, token_files_name(option)).is_null() ||
        !has_same_samples(option, identity, earlier) || !entries.is_array() ||
        entries.size() != files.size()) {
      continue;
    }
    const ProgressBar bar("comparing the token files", 0);
    for (std::size_t i = 0; i < files.size(); ++i) {
      const std::string name = files[i].path.string();
      if (field_of(entries[i], "bytes_hashed") == files[i].bytes) {
        if (field_of(entries[i], "hash") != hash_of(files[i]))
          all.push_back("the token file " + name + " has changed");
      } else if (field_of(entries[i], "written_at") != files[i].written_at) {
        all.push_back("the token file " + name +
                      " was written or copied anew before the run had hashed it, so it may differ");
      }
    }
  }
  return all;
}

void TokenContents::start_hashing() {
  remember();
  is_in_background_ = true;
  // What fails here stays unknown, and the training reports a file that it cannot use.
  hashing_ = std::async(std::launch::async, [this] {
    for (const auto& [option, files] : files_) {
      for (const WatchedFile& file : files) hash_of(file);
    }
  });
}

void TokenContents::finish_if_near() {
  if (bytes_left() <= most_bytes_hashed_at_stop) hashing_.wait_for(std::chrono::seconds(5));
  remember();
}

void TokenContents::remember() {
  Json record = Json::object();
  for (const auto& [option, files] : files_) {
    for (const WatchedFile& file : files) {
      const WatchedFile::Hashed done = hashed_part(file);
      record[option].push_back({{"stamp", file.stamp()},
                                {"written_at", file.written_at},
                                {"bytes_hashed", done.bytes},
                                {"hash", done.hash}});
    }
  }
  if (record == remembered_) return;
  replace_file(path_, record.dump() + "\n");
  remembered_ = record;
}

}  // namespace lockstep
