#include "offload/arena.hpp"

#include <fmt/core.h>

#include "model/core/device_link.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

Index Footprint::total(Tier tier) const {
  Index sum = 0;
  for (const auto& [purpose, bytes] : (*this)[tier]) sum += bytes;
  return sum;
}

Extent Arena::take(Tier tier, const std::string& purpose, Index bytes, unsigned char contents) {
  if (sealed_) throw std::logic_error(purpose + " were allocated after the run began");
  if (bytes == 0) return {tier};
  const Index padded = round_up(bytes, page_bytes);
  const Index before = footprint_.total(tier);
  const std::optional<Index> budget = budgets_[tier];
  if (budget && before + padded > *budget) {
    throw Error(fmt::format("{} would take the {} to {} bytes, over its budget of {}", purpose,
                            name_of(tier), before + padded, *budget));
  }
  footprint_[tier][purpose] += padded;
  if (tier == Tier::disk || is_dry()) return {tier, nullptr, before, bytes};

  // Touching the pages now means that a run which starts does not run out of memory later.
  if (tier == Tier::device) {
    buffers_.push_back(Buffer::on_device(purpose, padded));
    fill_bytes(*space_, buffers_.back().data(), padded, contents);
  } else {
    buffers_.push_back(Buffer::on_host(purpose, padded));
    memset(buffers_.back().data(), contents, padded);
  }
  return {tier, buffers_.back().data(), 0, bytes};
}

Extent Arena::allocate(Tier tier, const std::string& purpose, Index bytes) {
  return take(tier, purpose, bytes, poison_ ? poison_byte : 0);
}

Extent Arena::zeros(Tier tier, const std::string& purpose, Index bytes) {
  const Extent extent = take(tier, purpose, bytes, 0);
  if (tier == Tier::disk) zeros_on_disk_.push_back(extent);
  return extent;
}

void Arena::rebook(Tier tier, const std::string& from, const std::string& to, Index bytes) {
  if (bytes == 0) return;
  footprint_[tier][from] -= bytes;
  footprint_[tier][to] += bytes;
}

void Arena::seal(const std::string& folder) {
  const Index bytes = footprint_.total(Tier::disk);
  const Extent checksums =
      zeros(Tier::host, "checksums", bytes / page_bytes * Index{sizeof(DiskFile::Checksum)});
  sealed_ = true;
  if (bytes == 0 || is_dry()) return;
  DiskFile& file = disk_.emplace(folder, checksums.as<DiskFile::Checksum>());
  for (const Extent& extent : zeros_on_disk_) file.expect_zeros(extent.offset, extent.bytes);
}

void Arena::fence_kernels() const {
  if (!is_dry()) fence(*space_);
}

std::function<void()> Arena::after_kernels(std::function<void()> task) const {
  return [wait = mark_kernels(*space_), run = std::move(task)] {
    wait();
    run();
  };
}

}  // namespace lockstep
