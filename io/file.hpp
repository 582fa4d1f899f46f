#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "model/core/numbers.hpp"

namespace lockstep {

using Path = std::filesystem::path;

/// An open file. Every failure is an exception that names the path and the cause.
class File {
 public:
  /// Failures to open or read are input errors.
  static File open(const Path& path);
  /// Fails if the file exists, so nothing is ever overwritten.
  static File create(const Path& path);

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const Path& path() const { return path_; }
  Index size() const;
  void read_at(Index offset, std::span<std::byte> bytes) const;
  /// Appends up to `count` bytes to `text`, and says whether there were any.
  bool read_more(Index count, std::string& text) const;

  void append(std::span<const std::byte> bytes) const;
  void append(std::string_view text) const { append(std::as_bytes(std::span(text))); }
  /// Returns once the contents are on the storage device.
  void sync() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  Path path_;
  int descriptor_;
};

std::string read_bytes(const Path& path);
void write_new_file(const Path& path, std::string_view contents);

}  // namespace lockstep
