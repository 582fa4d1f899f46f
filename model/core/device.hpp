#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "model/core/numbers.hpp"

struct CUstream_st;

namespace lockstep {

/// An instance of the build's Kokkos execution space. It is defined in kokkos.hpp, so that only
/// the files that launch kernels need Kokkos and, in a CUDA build, nvcc.
struct ExecSpace;

/// Starts Kokkos and stops it again; one per process.
class Device {
 public:
  /// `gpu` counts among the visible ones.
  explicit Device(int threads, int gpu = 0);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const ExecSpace& space() const { return *space_; }

  /// "cpu" or "cuda". These four need no running Kokkos.
  static const char* kind() { return shares_host_memory() ? "cpu" : "cuda"; }
  static bool shares_host_memory();
  static bool is_running();
  static std::string runtime_version();

 private:
  std::unique_ptr<ExecSpace> space_;
};

/// What direct I/O needs of addresses, offsets and lengths.
inline constexpr Index page_bytes = 4096;

/// Owns a labelled, uninitialised Kokkos view, whose `data` starts on a page boundary.
class Buffer {
 public:
  static Buffer on_device(const std::string& label, Index bytes);
  /// Pinned in a CUDA build.
  static Buffer on_host(const std::string& label, Index bytes);

  std::byte* data() const { return data_.get(); }

 private:
  explicit Buffer(std::shared_ptr<std::byte> data) : data_(std::move(data)) {}

  std::shared_ptr<std::byte> data_;
};

/// The stream of the space's kernels. Only a CUDA build defines it.
CUstream_st* cuda_stream_of(const ExecSpace& space);

/// For Kokkos Tools. They do nothing unless one is loaded.
void push_region(const char* name);
void pop_region();

/// Waits for the kernels launched so far.
void fence(const ExecSpace& space);
/// Runs in order with the kernels.
void fill_bytes(const ExecSpace& space, void* device, Index bytes, unsigned char value);

/// Both wait for earlier kernels, and return when the copy is complete.
void upload_bytes(const ExecSpace& space, const void* host, void* device, Index bytes);
void download_bytes(const ExecSpace& space, const void* device, void* host, Index bytes);

template <class T>
void fill_zeros(const ExecSpace& space, T* device, Index count) {
  fill_bytes(space, device, count * static_cast<Index>(sizeof(T)), 0);
}

template <class Range, class T>
void upload(const ExecSpace& space, const Range& host, T* device) {
  static_assert(sizeof(T) == sizeof(*host.data()));
  upload_bytes(space, host.data(), device, static_cast<Index>(host.size() * sizeof(T)));
}

template <class T, class Range>
void download(const ExecSpace& space, const T* device, Range& host) {
  static_assert(sizeof(T) == sizeof(*host.data()));
  download_bytes(space, device, host.data(), static_cast<Index>(host.size() * sizeof(T)));
}

}  // namespace lockstep
