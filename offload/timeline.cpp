#include "offload/timeline.hpp"

#include <atomic>
#include <mutex>
#include <utility>

#include "model/core/device.hpp"

namespace lockstep {
namespace {

struct Timeline {
  std::atomic<bool> records = false;
  std::atomic<int> threads = 0;
  std::mutex mutex;
  std::chrono::steady_clock::time_point origin;
  std::vector<Span> spans;
} timeline;

}  // namespace

void start_timeline() {
  const std::lock_guard lock(timeline.mutex);
  timeline.origin = std::chrono::steady_clock::now();
  timeline.records = true;
}

std::vector<Span> finish_timeline() {
  const std::lock_guard lock(timeline.mutex);
  timeline.records = false;
  return std::exchange(timeline.spans, {});
}

Traced::Traced(const char* name, const char* kind, int number) {
  if (!timeline.records) return;
  thread_local const int thread = timeline.threads++;
  span_ = {name, kind, number, thread, seconds_since(timeline.origin), 0};
}

Traced::~Traced() {
  if (!span_) return;
  const std::lock_guard lock(timeline.mutex);
  span_->seconds = seconds_since(timeline.origin) - span_->start;
  if (timeline.records) timeline.spans.push_back(*span_);
}

Region::Region(const char* name, int number) : traced_(name, "compute", number) {
  push_region(name);
}

Region::~Region() { pop_region(); }

}  // namespace lockstep
