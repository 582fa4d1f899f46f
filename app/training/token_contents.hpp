#pragma once

#include <future>
#include <map>
#include <mutex>

#include "app/inputs/inputs.hpp"

namespace lockstep {

/// Hashes of all the bytes of a run's token files, whose own fingerprints only sample them.
///
/// A start must not wait for a terabyte. So large files are hashed beside the training, and
/// `token-files.json` remembers how far each is, for as long as the file system shows the file
/// untouched.
class TokenContents {
 public:
  /// Reads what the run in `folder` remembers, and hashes the files if little is left.
  TokenContents(const Inputs& inputs, const Path& folder);
  TokenContents(const TokenContents&) = delete;
  TokenContents& operator=(const TokenContents&) = delete;
  ~TokenContents() { is_closing_ = true; }

  /// Adds the fingerprints that are known, after hashing all that a comparison with `earlier`
  /// needs.
  void complete(Json& identity, const Json& earlier);
  /// For data that `earlier` knows only by its samples: the files that may differ, in words.
  std::vector<std::string> doubts(const Json& identity, const Json& earlier);

  /// From here on it writes to the folder.
  void start_hashing();
  void remember();
  /// Gives hashes that are nearly known a few seconds, since without them the next job could not
  /// accept a copy of the files.
  void finish_if_near();

 private:
  WatchedFile::Hashed hashed_part(const WatchedFile& file);
  bool is_hashed(const WatchedFile& file) { return hashed_part(file).bytes == file.bytes; }
  Index bytes_left();
  std::uint64_t hash_of(const WatchedFile& file);

  Path path_;
  std::map<std::string, std::vector<WatchedFile>> files_;  ///< By option.
  Json remembered_ = Json::object();
  std::mutex mutex_;
  std::map<std::string, WatchedFile::Hashed> hashes_;  ///< By stamp.
  bool is_in_background_ = false;
  std::atomic<bool> is_closing_ = false;
  std::future<void> hashing_;
};

}  // namespace lockstep
