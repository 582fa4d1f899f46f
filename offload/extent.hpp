#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "model/core/carver.hpp"

namespace lockstep {

/// Where bytes live, from nearest to farthest.
enum class Tier { device, host, disk };
inline constexpr std::array all_tiers{Tier::device, Tier::host, Tier::disk};

constexpr const char* name_of(Tier tier) {
  if (tier == Tier::device) return "device";
  return tier == Tier::host ? "host" : "disk";
}

template <class T>
struct ByTier {
  std::array<T, all_tiers.size()> values{};

  T& operator[](Tier tier) { return values[static_cast<std::size_t>(tier)]; }
  const T& operator[](Tier tier) const { return values[static_cast<std::size_t>(tier)]; }
  bool operator==(const ByTier&) const = default;
};

/// A run of bytes on one tier, which an Arena owns.
struct Extent {
  Tier tier = Tier::device;
  std::byte* base = nullptr;  ///< Null on disk and in a dry run.
  Index offset = 0;           ///< From `base`, or in the file.
  Index bytes = 0;

  Extent slice(Index first, Index count) const { return {tier, base, offset + first, count}; }
  /// One of `parts` equal parts.
  Extent part(Index number, Index parts) const {
    return slice(number * (bytes / parts), bytes / parts);
  }

  std::byte* data() const { return base == nullptr ? nullptr : base + offset; }
  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), bytes / sizeof(T)};
  }
  /// The address of an element.
  template <class T>
  T* elements(Index first = 0) const {
    return reinterpret_cast<T*>(slice(first * Index{sizeof(T)}, 0).data());
  }
  Carver carver() const { return {data(), bytes}; }
};

struct Copy {
  Extent from;
  Extent to;
};

}  // namespace lockstep
