#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "model/core/numbers.hpp"

namespace lockstep {

/// An instance of the build's Kokkos execution space. It is defined in kokkos.hpp, so that only
/// the files that launch kernels need Kokkos and, in a CUDA build, nvcc.
struct ExecSpace;

/// Starts Kokkos and stops it again; one per process.
class Device {
 public:
  explicit Device(int threads);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const ExecSpace& space() const { return *space_; }

  /// "cpu" or "cuda". These three need no running Kokkos.
  static const char* kind();
  static bool shares_host_memory();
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

  std::byte* data() const { return data_; }

 private:
  template <class Memory>
  static Buffer allocate(const char* place, const std::string& label, Index bytes);

  std::shared_ptr<void> view_;
  std::byte* data_ = nullptr;
};

void fence(const ExecSpace& space);
void fill_bytes(const ExecSpace& space, void* device, Index bytes, unsigned char value);

/// Both return when the copy is complete.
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
