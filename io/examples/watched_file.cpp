#include "io/examples/watched_file.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <vector>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

Index in_nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

InputError change_of(const Path& path, const std::string& what) {
  return InputError(
      fmt::format("the token file {} {} while this job was using it", path.string(), what));
}

}  // namespace

WatchedFile WatchedFile::of(const File& file) {
  struct stat status {};
  if (fstat(file.descriptor(), &status) != 0) {
    throw InputError("cannot read " + file.path().string());
  }
  return {file.path(), status.st_ino, status.st_size, in_nanoseconds(status.st_mtim),
          in_nanoseconds(status.st_ctim)};
}

std::string WatchedFile::stamp() const {
  return fmt::format("{} {} {} {}", inode, bytes, written_at, altered_at);
}

void WatchedFile::require_unchanged() const {
  struct stat now {};
  if (stat(path.c_str(), &now) == 0 && now.st_ino == inode) {
    if (now.st_size < bytes) {
      throw change_of(path, fmt::format("was cut short, from {} to {} bytes,", bytes, now.st_size));
    }
    if (now.st_size > bytes || in_nanoseconds(now.st_mtim) != written_at) {
      throw change_of(path, "was changed");
    }
  }
  if (*has_faulted) throw change_of(path, "was cut short or became unreadable");
}

std::uint64_t WatchedFile::hash_rest(Hashed done,
                                     const std::function<void(const Hashed&)>& report) const {
  constexpr Index chunk_bytes = Index{1} << 20;  // Stored hashes depend on it.
  const File file = File::open(path);
  if (of(file).inode != inode) throw change_of(path, "was replaced");
  std::vector<std::byte> chunk(std::min(chunk_bytes, bytes));
  while (done.bytes < bytes) {
    const auto part = std::span(chunk).first(std::min(chunk_bytes, bytes - done.bytes));
    file.read_at(done.bytes, part);
    require_unchanged();
    done = {done.bytes + std::ssize(part),
            XXH3_64bits_withSeed(part.data(), part.size(), done.hash)};
    report(done);
  }
  return done.hash;
}

}  // namespace lockstep
