#pragma once

// A simulated GPU, for running the CUDA build's own code on a CPU. It stands in for the CUDA
// runtime, cuBLASLt, cuDNN and NCCL as their documentation describes them, and is as unhelpful as
// that allows: a stream runs nothing until somebody waits for it, and the host's threads cannot
// touch device memory. What passes here is no evidence from a GPU.
//
// SIMULATED_GPUS lists what a process sees, as in "1:90:132,0:90:114": for each GPU its slot,
// architecture and multiprocessors. It may also be "no-driver" or "old-driver". "0:90:16/2" is the
// second MIG slice of a GPU. After "only ", the process may open no other GPU, as in a cgroup.
// SIMULATED_CUDNN and SIMULATED_NVRTC give those libraries other versions.

#include <cuda_runtime_api.h>

#include <atomic>
#include <functional>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep::simulated {

/// Misuse that a real GPU would answer with garbage or a hang ends the process.
void require(bool holds, const std::string& otherwise);

/// Starts the thread that runs the kernels' stream, and runs `first` and at the end `last` on it.
void start_gpu(int gpu, const std::function<void()>& first);
void stop_gpu(const std::function<void()>& last);
cudaStream_t kernel_stream();
void enqueue(cudaStream_t stream, std::function<void()> work);
/// Makes the stream's last work never end, like a collective that has lost a rank.
void hang(cudaStream_t stream);
/// The slot of the GPU that the calling thread has chosen.
int current_slot();

void* allocate_device_memory(Index bytes);
void free_device_memory(void* address);
bool is_device_memory(const void* address, Index bytes);
/// Lets the calling thread touch device memory, or stops it. False where the processor cannot tell.
bool allow_device_access(bool allowed);

struct Counts {
  std::atomic<Index> waits_of_the_launching_thread;
  std::atomic<Index> allocations;
  std::atomic<Index> products;
  std::atomic<Index> library_attentions;
  std::atomic<Index> library_graphs;  ///< Different ones, each of which cuDNN would compile.
  std::atomic<Index> tensor_core_products;
  std::atomic<Index> bank_conflicts;  ///< In the loads that feed those.
  std::atomic<Index> nccl_aborts;
};
inline Counts counts;

/// While it is set, a wait for an event of the kernels' stream does not wait.
inline std::atomic<bool> kernel_events_come_early;
/// While it is set, NCCL's collectives hang and report an asynchronous error.
inline std::atomic<bool> network_is_down;

}  // namespace lockstep::simulated
