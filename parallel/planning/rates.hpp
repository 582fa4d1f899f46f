#pragma once

#include <array>
#include <cstddef>
#include <optional>

namespace lockstep {

/// What one rank does in a second while the others of its node work too. No result depends on it.
enum class Rate {
  compute,  ///< Operations, as OperationCount counts them, with all the kernels between products.
  memory,   ///< Bytes read plus bytes written, in the device's memory.
  copy,     ///< Bytes between device and host, each way.
  local_link,  ///< Bytes sent to ranks of the same node.
  link,        ///< Bytes sent to other nodes.
  disk         ///< Bytes read plus bytes written.
};
inline constexpr std::array all_rates{Rate::compute,    Rate::memory, Rate::copy,
                                      Rate::local_link, Rate::link,   Rate::disk};

template <class T>
struct ByRate {
  std::array<T, all_rates.size()> values{};

  T& operator[](Rate rate) { return values[static_cast<std::size_t>(rate)]; }
  const T& operator[](Rate rate) const { return values[static_cast<std::size_t>(rate)]; }
};

/// Those that were given or measured. The cost model has round figures for the rest.
using KnownRates = ByRate<std::optional<double>>;

}  // namespace lockstep
