#include "io/system/folder_lock.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "io/system/host.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// Each call opens the file anew, which makes a network file system look for changes.
std::string contents_or_nothing(const Path& path) {
  try {
    return read_bytes(path);
  } catch (const InputError&) {
    return "";
  }
}

/// A line that only processes under this running kernel have in common.
std::string kernel_line() {
  const std::string id = contents_or_nothing("/proc/sys/kernel/random/boot_id");
  return id.empty() ? random_token() + "\n" : id;
}

std::string describe_this_process() {
  return fmt::format("process {} on {}\n{}{}\n", getpid(), host_name(), kernel_line(),
                     random_token());
}

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

bool says_nothing(const Path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_size == 0 : errno == ENOENT;
}

bool has_locks(const File& file) {
  struct flock probe {};
  return fcntl(file.descriptor(), F_OFD_GETLK, &probe) == 0;
}

bool still_has_its_name(const File& file) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.descriptor(), &opened) == 0 && stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

std::string random_token() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

FolderLock::FolderLock(const Path& folder, Timing timing)
    : path_(folder / file_name),
      timing_(timing),
      holder_(describe_this_process()),
      file_(wait_for_turn()) {
  beat(0);
  heart_ = std::thread([this, released = released_.get_future()] {
    for (Index count = 1; released.wait_for(timing_.heartbeat) != std::future_status::ready;) {
      try {
        if (is_held()) beat(count++);
      } catch (const Error&) {
        // The run's own writes report a file system that keeps failing.
      }
    }
  });
}

FolderLock::~FolderLock() {
  released_.set_value();
  heart_.join();
  if (is_held()) unlink(path_.c_str());
}

std::optional<File> FolderLock::try_kernel_lock() const {
  File file = File::update(path_);
  struct flock whole {};
  whole.l_type = F_WRLCK;
  // Any other failure means a file system without locks, where the heartbeat has to do.
  const bool taken =
      fcntl(file.descriptor(), F_OFD_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES);
  if (taken || !still_has_its_name(file)) return std::nullopt;
  return file;
}

File FolderLock::wait_for_turn() const {
  const auto deadline = std::chrono::steady_clock::now() + timing_.patience;
  for (std::string earlier;; std::this_thread::sleep_for(timing_.heartbeat / 10)) {
    std::optional<File> file = try_kernel_lock();
    const std::string now = contents_or_nothing(path_);
    const bool is_from_here = now.find(kernel_line()) != std::string::npos;
    if (file && (now.empty() || (is_from_here && has_locks(*file)))) return *std::move(file);

    const bool beats = !earlier.empty() && !now.empty() && now != earlier;
    earlier = now;
    if (!beats && std::chrono::steady_clock::now() < deadline) continue;
    // A file server keeps the lock of a dead node for minutes, so the file itself has to go.
    const bool is_abandoned = !beats && (file || !is_from_here);
    if (!is_abandoned || unlink(path_.c_str()) != 0) {
      throw InputError(fmt::format("{} is in use by another job ({})", path_.parent_path().string(),
                                   first_line(now)));
    }
  }
}

bool FolderLock::is_held() const { return contents_or_nothing(path_).starts_with(holder_); }

void FolderLock::beat(Index count) const {
  const std::string text = fmt::format("{}{:20}\n", holder_, count);
  // Closing a descriptor sends the change to the server; the one with the lock has to stay open.
  const File file = File::update(path_);
  file.write_at(0, std::as_bytes(std::span(text)));
}

bool FolderLock::restore(const std::function<bool()>& is_still_ours) {
  if (!says_nothing(path_) || !is_present(path_.parent_path()) || !is_still_ours()) return false;
  if (!still_has_its_name(file_.value())) {
    std::optional<File> file = try_kernel_lock();
    if (!file || !says_nothing(path_)) return false;
    file_.emplace(*std::move(file));
  }
  beat(0);
  return true;
}

void FolderLock::require_held() const {
  const std::string now = contents_or_nothing(path_);
  // A read that fails is no sign of another job.
  if (now.starts_with(holder_) || (now.empty() && !says_nothing(path_))) return;
  throw Error(fmt::format("this job has lost {} {}", path_.string(),
                          now.empty() ? "(it is gone)" : "to another (" + first_line(now) + ")"));
}

}  // namespace lockstep
