#include "offload/disk_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <system_error>
#include <vector>

#include "model/core/device.hpp"
#include "model/core/errors.hpp"

// Where the library has it, this header makes the same calls choose their instruction set.
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

namespace lockstep {
namespace {

struct alignas(page_bytes) Page {
  std::array<std::byte, page_bytes> bytes{};
};

DiskFile::Checksum checksum_of(const std::byte* page) {
  return static_cast<DiskFile::Checksum>(XXH3_64bits(page, page_bytes));
}

}  // namespace

DiskFile::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

DiskFile::DiskFile(std::string folder, std::span<Checksum> checksums)
    : folder_(std::move(folder)), checksums_(checksums) {
  create();
  reserve();
  try_direct_io();
}

void DiskFile::fail(const std::string& action, const std::string& cause) const {
  throw Error(fmt::format("cannot {} the offload file in {}: {}", action, folder_, cause));
}

void DiskFile::fail(const std::string& action, int error) const {
  fail(action, std::generic_category().message(error));
}

void DiskFile::create() {
  if (access(folder_.c_str(), F_OK) != 0 && mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) {
    fail("create", errno);
  }
  descriptor_.number = open(folder_.c_str(), O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor() >= 0) return;
  if (errno != EOPNOTSUPP && errno != EISDIR) fail("create", errno);
  // Where files must have names, this one has its own for a moment, while it is still empty.
  std::string name = folder_ + "/lockstep-XXXXXX";
  descriptor_.number = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor() < 0 || unlink(name.c_str()) != 0) fail("create", errno);
}

void DiskFile::reserve() const {
  const Index bytes = std::ssize(checksums_) * page_bytes;
  const std::string action = fmt::format("reserve {} MiB for", ceil_div(bytes, Index{1} << 20));
  int status = 0;
  do {
    status = fallocate(descriptor(), 0, 0, bytes);
  } while (status != 0 && errno == EINTR);
  if (status == 0) return;
  if (errno != EOPNOTSUPP && errno != ENOSYS) fail(action, errno);

  const std::vector<std::byte> zeros(Index{1} << 20);
  for (Index done = 0; done < bytes; done += std::ssize(zeros)) {
    write(done, std::span(zeros).first(std::min(std::ssize(zeros), bytes - done)));
  }
  if (fsync(descriptor()) != 0) fail(action, errno);
}

// Some file systems take the flag and refuse the I/O, or want larger blocks than a page.
void DiskFile::try_direct_io() {
  const int flags = fcntl(descriptor(), F_GETFL);
  if (fcntl(descriptor(), F_SETFL, flags | O_DIRECT) != 0) return;
  Page page;
  direct_ = pwrite(descriptor(), &page, page_bytes, 0) == page_bytes &&
            pread(descriptor(), &page, page_bytes, 0) == page_bytes;
  if (!direct_ && fcntl(descriptor(), F_SETFL, flags) != 0) fail("set up", errno);
}

Index DiskFile::size() const {
  struct stat status {};
  if (fstat(descriptor(), &status) != 0) fail("examine", errno);
  return status.st_size;
}

void DiskFile::read(Index offset, std::span<std::byte> bytes) const {
  const Index end = offset + std::ssize(bytes);
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("read", errno);
    if (count == 0 || (count < std::ssize(bytes) && size() < end)) {
      fail("read", fmt::format("a short read: expected {} bytes at offset {}, found {}",
                               bytes.size(), offset, count));
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void DiskFile::write(Index offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("write", count == 0 ? ENOSPC : errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void DiskFile::expect(Index offset, std::span<const std::byte> bytes) {
  for (Index at = 0; at < std::ssize(bytes); at += page_bytes) {
    checksums_[(offset + at) / page_bytes] = checksum_of(&bytes[at]);
  }
}

void DiskFile::expect_zeros(Index offset, Index bytes) {
  std::ranges::fill(checksums_.subspan(offset / page_bytes, ceil_div(bytes, page_bytes)),
                    checksum_of(Page().bytes.data()));
}

void DiskFile::verify(Index offset, std::span<const std::byte> bytes) const {
  for (Index at = 0; at < std::ssize(bytes); at += page_bytes) {
    if (checksums_[(offset + at) / page_bytes] == checksum_of(&bytes[at])) continue;
    fail("trust", fmt::format("the page at offset {} is not what was written", offset + at));
  }
}

}  // namespace lockstep
