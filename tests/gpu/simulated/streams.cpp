// The CUDA runtime's streams, events and copies.
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "tests/gpu/simulated/simulation.hpp"

using lockstep::Index;
using namespace lockstep::simulated;

struct CUstream_st {
  int slot = current_slot();
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> queue;
  Index submitted = 0;
  Index wanted = 0;
  Index done = 0;
  bool hangs = false;
  bool closing = false;
  std::thread worker{[this] { work(); }};

  void work() {
    allow_device_access(true);
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return closing || done < wanted; });
      if (done == wanted) return;
      const std::function<void()> next = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      next();
      lock.lock();
      ++done;
      changed.notify_all();
    }
  }

  /// Lets the stream run up to `place`, and says whether it is there.
  bool reach(Index place, bool waits) {
    std::unique_lock lock(mutex);
    require(!(hangs && waits), "a thread would wait for ever for a collective");
    wanted = std::max(wanted, place);
    changed.notify_all();
    if (waits) changed.wait(lock, [&] { return done >= place; });
    return done >= place && !hangs;
  }

  Index end() {
    const std::lock_guard lock(mutex);
    return submitted;
  }

  ~CUstream_st() {
    {
      const std::lock_guard lock(mutex);
      closing = true;
    }
    changed.notify_all();
    worker.join();
  }
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  Index place = 0;
};

namespace {

cudaStream_t kernels = nullptr;
std::thread::id launching_thread;

void wait_for(cudaStream_t stream, Index place) {
  if (std::this_thread::get_id() == launching_thread) ++counts.waits_of_the_launching_thread;
  stream->reach(place, true);
}

void run_now(const std::function<void()>& work) {
  std::packaged_task<void()> task(work);
  enqueue(kernels, std::ref(task));
  kernels->reach(kernels->end(), true);
  task.get_future().get();
}

}  // namespace

namespace lockstep::simulated {

void start_gpu(int gpu, const std::function<void()>& first) {
  require(cudaSetDevice(gpu) == cudaSuccess, "there is no such GPU");
  allow_device_access(false);
  launching_thread = std::this_thread::get_id();
  kernels = new CUstream_st;
  run_now(first);
}

void stop_gpu(const std::function<void()>& last) {
  run_now(last);
  delete std::exchange(kernels, nullptr);
}

cudaStream_t kernel_stream() { return kernels; }

void enqueue(cudaStream_t stream, std::function<void()> work) {
  require(stream != nullptr, "work was given to the default stream");
  require(stream->slot == current_slot(),
          "a thread used the stream of a GPU that it had not chosen");
  const std::lock_guard lock(stream->mutex);
  stream->queue.push_back(std::move(work));
  ++stream->submitted;
}

void hang(cudaStream_t stream) {
  const std::lock_guard lock(stream->mutex);
  stream->hangs = true;
}

}  // namespace lockstep::simulated

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  require(flags == cudaStreamNonBlocking, "a stream would wait for the default stream");
  *pStream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  wait_for(stream, stream->end());
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream == kernels && kernel_events_come_early ? 0 : stream->end()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  require(event->stream != nullptr, "a wait for an event that was never recorded returns at once");
  require(event->stream->slot == current_slot(), "a thread would take memory on another GPU");
  wait_for(event->stream, event->place);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event->stream->reach(event->place, false) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto lies_as_said = [&](const void* address, bool on_device) {
    if (!is_device_memory(address, 1)) return !on_device;
    return is_device_memory(address, static_cast<Index>(count)) &&
           (on_device || kind == cudaMemcpyDefault);
  };
  if (!lies_as_said(dst, kind == cudaMemcpyHostToDevice) ||
      !lies_as_said(src, kind == cudaMemcpyDeviceToHost)) {
    return cudaErrorInvalidValue;
  }
  enqueue(stream, [=] { memcpy(dst, src, count); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  if (!is_device_memory(devPtr, static_cast<Index>(count))) return cudaErrorInvalidValue;
  enqueue(stream, [=] { memset(devPtr, value, count); });
  return cudaSuccess;
}
