#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/core/carver.hpp"
#include "model/core/device.hpp"

namespace lockstep {

/// Owns a rank's device memory, a Kokkos view per allocation, and counts it by purpose. Everything
/// is allocated before the first step and lives until the run ends.
class Arena {
 public:
  /// With `poison`, memory that holds no value is filled with NaN, so that reading it shows.
  Arena(const ExecSpace& space, bool poison) : space_(space), poison_(poison) {}

  /// Memory with undefined contents.
  Carver region(const std::string& purpose, Index bytes);

  template <class T>
  T* zeros(const std::string& purpose, Index count) {
    T* array = region(purpose, count * static_cast<Index>(sizeof(T))).template array<T>(count);
    fill_zeros(space_, array, count);
    return array;
  }

  /// Says that the contents of this memory are no longer needed.
  void discard(void* data, Index bytes) const;

  const std::map<std::string, Index>& bytes_by_purpose() const { return bytes_by_purpose_; }

 private:
  const ExecSpace& space_;
  bool poison_;
  std::vector<DeviceBuffer> buffers_;
  std::map<std::string, Index> bytes_by_purpose_;
};

}  // namespace lockstep
