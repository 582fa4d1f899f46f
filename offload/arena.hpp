#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/core/device.hpp"
#include "offload/disk_file.hpp"
#include "offload/extent.hpp"

namespace lockstep {

/// Bytes by tier and purpose.
struct Footprint : ByTier<std::map<std::string, Index>> {
  Index total(Tier tier) const;
};

/// An empty limit is none.
using Budgets = ByTier<std::optional<Index>>;

/// Owns a rank's memory on all tiers, a Kokkos view per allocation and one file, and counts it.
/// Everything is allocated before the first step, in whole pages, and lives until the run ends.
class Arena {
 public:
  /// For a dry run: it only counts.
  Arena() = default;
  /// With `poison`, memory that holds no value is filled with NaN, so that reading it shows.
  Arena(const ExecSpace& space, const Budgets& budgets, bool poison)
      : space_(&space), budgets_(budgets), poison_(poison) {}

  /// Its contents are undefined.
  Extent allocate(Tier tier, const std::string& purpose, Index bytes);
  Extent zeros(Tier tier, const std::string& purpose, Index bytes);
  /// Counts a part of what was allocated for one purpose under another.
  void rebook(Tier tier, const std::string& from, const std::string& to, Index bytes);
  /// Reserves the disk's extents in a file in `folder`. Nothing can be allocated afterwards.
  void seal(const std::string& folder);

  bool is_dry() const { return space_ == nullptr; }
  bool poisons() const { return poison_; }
  /// Waits for the kernels launched so far.
  void fence_kernels() const;
  /// Makes a task for another thread wait for them instead.
  std::function<void()> after_kernels(std::function<void()> task) const;

  /// Null unless the arena is sealed and has something on disk.
  DiskFile* disk() { return disk_ ? &*disk_ : nullptr; }
  const Footprint& footprint() const { return footprint_; }

 private:
  Extent take(Tier tier, const std::string& purpose, Index bytes, unsigned char contents);

  const ExecSpace* space_ = nullptr;
  Budgets budgets_;
  bool poison_ = false;
  bool sealed_ = false;
  Footprint footprint_;
  std::vector<Buffer> buffers_;
  std::vector<Extent> zeros_on_disk_;
  std::optional<DiskFile> disk_;
};

/// All ones is a NaN in fp32, bf16 and fp16.
inline constexpr unsigned char poison_byte = 0xff;

}  // namespace lockstep
