#include "offload/disk_queue.hpp"

#include <liburing.h>

#include <algorithm>
#include <utility>

#include "model/core/device.hpp"

namespace lockstep {
namespace {

/// Null where io_uring is missing, forbidden, or too old for plain reads and writes.
std::shared_ptr<io_uring> open_ring() {
  auto memory = std::make_unique<io_uring>();
  if (io_uring_queue_init(DiskQueue::depth, memory.get(), 0) != 0) return nullptr;
  const std::shared_ptr<io_uring> ring(memory.release(), [](io_uring* opened) {
    io_uring_queue_exit(opened);
    delete opened;
  });
  return (ring->features & IORING_FEAT_RW_CUR_POS) != 0 ? ring : nullptr;  // Both came in 5.6.
}

}  // namespace

DiskQueue::DiskQueue(DiskFile& file) : file_(file), ring_(open_ring()) {}

DiskQueue::~DiskQueue() {
  // The kernel must be done with the buffers before they are freed.
  while (std::ranges::any_of(requests_, &Request::in_flight) && reap() == 0) {
  }
}

bool DiskQueue::kernel_has_io_uring() { return open_ring() != nullptr; }

void DiskQueue::start_read(int tag, Index offset, std::span<std::byte> bytes) {
  start(tag, {true, offset, bytes});
}

void DiskQueue::start_write(int tag, Index offset, std::span<std::byte> bytes) {
  start(tag, {false, offset, bytes});
  file_.expect(offset, bytes);
}

void DiskQueue::start(int tag, const Request& request) {
  if (request.offset % page_bytes != 0 || request.bytes.size() % page_bytes != 0) {
    throw std::logic_error("a transfer to or from the disk is not made of whole pages");
  }
  requests_.at(tag) = request;
  if (!ring_) return;
  io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
  const auto length = static_cast<unsigned>(request.bytes.size());
  if (request.reads) {
    io_uring_prep_read(entry, file_.descriptor(), request.bytes.data(), length, request.offset);
  } else {
    io_uring_prep_write(entry, file_.descriptor(), request.bytes.data(), length, request.offset);
  }
  entry->user_data = tag;
  int status = 0;
  do {
    status = io_uring_submit(ring_.get());
  } while (status == -EINTR || status == -EAGAIN);
  if (status < 0) file_.fail("queue I/O for", -status);
  requests_[tag].in_flight = true;
}

int DiskQueue::reap() {
  io_uring_cqe* completion = nullptr;
  const int status = io_uring_wait_cqe(ring_.get(), &completion);
  if (status != 0) return status == -EINTR ? 0 : status;
  Request& request = requests_[completion->user_data];
  request.result = completion->res;
  request.in_flight = false;
  io_uring_cqe_seen(ring_.get(), completion);
  return 0;
}

void DiskQueue::finish(int tag) {
  while (requests_.at(tag).in_flight) {
    if (const int status = reap(); status != 0) file_.fail("wait for", -status);
  }
  const auto [reads, offset, bytes, in_flight, result] = std::exchange(requests_[tag], {});
  const bool declined =
      result == -EAGAIN || result == -EINTR || result == -EOPNOTSUPP || result == -EINVAL;
  if (result < 0 && !declined) file_.fail(reads ? "read" : "write", -result);

  // Plain calls do what the ring did not, and name the cause if they cannot either.
  const Index done = std::max(result, 0) / page_bytes * page_bytes;
  if (reads) {
    file_.read(offset + done, bytes.subspan(done));
    file_.verify(offset, bytes);
  } else {
    file_.write(offset + done, bytes.subspan(done));
  }
}

}  // namespace lockstep
