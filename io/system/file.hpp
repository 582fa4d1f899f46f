#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "model/core/numbers.hpp"

namespace lockstep {

using Path = std::filesystem::path;
/// Contents by name.
using SmallFiles = std::map<std::string, std::string>;

/// An open file. Every failure is an exception that names the path and the cause.
class File {
 public:
  /// Failures to open or read are input errors.
  static File open(const Path& path);
  /// Fails if the file exists, so nothing is ever overwritten.
  static File create(const Path& path);
  /// Creates the file if it is missing. Appending starts at its end.
  static File update(const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  Index size() const;
  void read_at(Index offset, std::span<std::byte> bytes) const;
  /// Appends up to `count` bytes to `text`, and says whether there were any.
  bool read_more(Index count, std::string& text) const;

  void append(std::span<const std::byte> bytes) const;
  void append(std::string_view text) const { append(std::as_bytes(std::span(text))); }
  void write_at(Index offset, std::span<const std::byte> bytes) const;
  /// Claims the space now, where the file system can.
  void reserve(Index bytes) const;
  void resize(Index bytes) const;
  /// Bypasses the page cache for as long as the file system accepts the transfers.
  void prefer_direct_io() const;
  /// Returns once the contents are on the storage device.
  void sync() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  Path path_;
  int descriptor_;
};

std::string read_bytes(const Path& path);
void write_new_file(const Path& path, std::string_view contents);
/// After a crash at any moment, the file is the old one or the new one.
void replace_file(const Path& path, std::string_view contents);

void make_folder(const Path& path);
/// Returns once the new name, and the names in a folder that is renamed, are on the storage device.
void rename_durably(const Path& from, const Path& to);
void remove_tree(const Path& path);
/// Also true of a broken link. A file system that fails to answer is an error, and no absence.
bool is_present(const Path& path);
/// `path`, or if that is taken the first free one of `path.2`, `path.3` and so on.
Path unused_name(const Path& path);

}  // namespace lockstep
