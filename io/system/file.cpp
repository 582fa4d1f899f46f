#include "io/system/file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

std::string failure(const char* action, const Path& path) {
  const std::string cause = std::generic_category().message(errno);
  return fmt::format("cannot {} {}: {}", action, path.string(), cause);
}

template <class Call>
ssize_t retry_if_interrupted(const Call& call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// Direct I/O wants an alignment and a kind of memory that only a refusal reveals.
template <class Call>
ssize_t retry_with_cache(int descriptor, const Call& call) {
  const ssize_t result = retry_if_interrupted(call);
  if (result >= 0 || (errno != EINVAL && errno != EFAULT)) return result;
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) & ~O_DIRECT);
  return retry_if_interrupted(call);
}

void sync_folder(const Path& path) {
  const File folder = File::open(path);
  // Some network file systems have nothing to sync in a folder, and say so.
  if (fsync(folder.descriptor()) != 0 && errno != EINVAL && errno != ENOTSUP) {
    throw Error(failure("write", path));
  }
}

}  // namespace

File File::open(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw InputError(failure("open", path));
  return {path, descriptor};
}

File File::create(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) throw Error(failure("create", path));
  return {path, descriptor};
}

File File::update(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) throw Error(failure("write", path));
  lseek(descriptor, 0, SEEK_END);
  return {path, descriptor};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Index File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) throw InputError(failure("read", path_));
  return status.st_size;
}

void File::read_at(Index offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = retry_with_cache(
        descriptor_, [&] { return pread(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count < 0) throw InputError(failure("read", path_));
    if (count == 0) {
      throw InputError(fmt::format("{} is cut off: it ends at byte {}", path_.string(), offset));
    }
    bytes = bytes.subspan(count);
    offset += count;
  }
}

bool File::read_more(Index count, std::string& text) const {
  const std::size_t before = text.size();
  text.resize(before + count);
  const ssize_t got = retry_if_interrupted([&] { return read(descriptor_, &text[before], count); });
  if (got < 0) throw InputError(failure("read", path_));
  text.resize(before + got);
  return got > 0;
}

void File::append(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        retry_if_interrupted([&] { return write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) throw Error(failure("write", path_));
    bytes = bytes.subspan(count);
  }
}

void File::write_at(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = retry_with_cache(
        descriptor_, [&] { return pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    if (count < 0) throw Error(failure("write", path_));
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::reserve(Index bytes) const {
  if (retry_if_interrupted([&] { return fallocate(descriptor_, 0, 0, bytes); }) == 0) return;
  if (errno == EOPNOTSUPP || errno == ENOSYS) return resize(bytes);
  throw Error(failure("write", path_));
}

void File::resize(Index bytes) const {
  if (retry_if_interrupted([&] { return ftruncate(descriptor_, bytes); }) != 0) {
    throw Error(failure("write", path_));
  }
}

void File::prefer_direct_io() const {
  fcntl(descriptor_, F_SETFL, fcntl(descriptor_, F_GETFL) | O_DIRECT);
}

void File::sync() const {
  if (fsync(descriptor_) != 0) throw Error(failure("write", path_));
}

std::string read_bytes(const Path& path) {
  const File file = File::open(path);
  std::string contents;
  while (file.read_more(Index{1} << 16, contents)) {
  }
  return contents;
}

void write_new_file(const Path& path, std::string_view contents) {
  const File file = File::create(path);
  file.append(contents);
  file.sync();
}

void replace_file(const Path& path, std::string_view contents) {
  const Path partial = path.string() + ".partial";
  remove_tree(partial);
  write_new_file(partial, contents);
  rename_durably(partial, path);
}

void make_folder(const Path& path) {
  std::error_code error;
  create_directories(path, error);
  if (error) throw Error(fmt::format("cannot create {}: {}", path.string(), error.message()));
}

void rename_durably(const Path& from, const Path& to) {
  std::error_code error;
  if (is_directory(from, error)) sync_folder(from);
  rename(from, to, error);
  if (error) {
    throw Error(
        fmt::format("cannot rename {} to {}: {}", from.string(), to.string(), error.message()));
  }
  sync_folder(absolute(to).parent_path());
}

void remove_tree(const Path& path) {
  std::error_code error;
  remove_all(path, error);
  if (error) throw Error(fmt::format("cannot delete {}: {}", path.string(), error.message()));
}

bool is_present(const Path& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0) return true;
  if (errno == EIO || errno == ESTALE || errno == ENOMEM || errno == ETIMEDOUT) {
    throw Error(failure("look for", path));
  }
  return false;
}

Path unused_name(const Path& path) {
  Path name = path;
  for (int number = 2; is_present(name); ++number) {
    name = fmt::format("{}.{}", path.string(), number);
  }
  return name;
}

}  // namespace lockstep
