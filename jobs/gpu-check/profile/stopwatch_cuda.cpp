#include "jobs/gpu-check/profile/stopwatch.hpp"
#include "model/core/cuda/stream.hpp"

namespace lockstep::profile {
namespace {

std::vector<cudaEvent_t> events;

}  // namespace

void mark_time(const ExecSpace& space) {
  cuda::check(cudaEventCreate(&events.emplace_back()), "create a CUDA event");
  cuda::check(cudaEventRecord(events.back(), cuda_stream_of(space)), "record a CUDA event");
}

std::vector<double> marked_times() {
  cuda::check(cudaDeviceSynchronize(), "wait for the GPU");
  std::vector<double> times(events.size());
  // From neighbour to neighbour, since a float is too coarse for a whole step.
  for (std::size_t i = 1; i < events.size(); ++i) {
    float milliseconds = 0;
    cuda::check(cudaEventElapsedTime(&milliseconds, events[i - 1], events[i]), "read a CUDA event");
    times[i] = times[i - 1] + 1e-3 * milliseconds;
  }
  return times;
}

}  // namespace lockstep::profile
