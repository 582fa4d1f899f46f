#include "app/planning/rate_options.hpp"

#include <fmt/core.h>

namespace lockstep {

const RateOption& option_of(Rate rate) {
  static constexpr ByRate<RateOption> rate_options{{{{"compute-rate", "TFLOP/s", 1e12},
                                                     {"memory-rate", "GB/s", 1e9},
                                                     {"copy-rate", "GB/s", 1e9},
                                                     {"local-link-rate", "GB/s", 1e9},
                                                     {"link-rate", "GB/s", 1e9},
                                                     {"disk-rate", "GB/s", 1e9}}}};
  return rate_options[rate];
}

KnownRates read_rates(const Options& options) {
  KnownRates rates;
  for (const Rate rate : all_rates) {
    const auto& [name, unit, per_unit] = option_of(rate);
    if (!options.has(name)) continue;
    const double value = options.real(name, Range::positive, 1);
    // Anything else was meant in another unit.
    if (value < 1e-6 || value > 1e6) {
      options.reject(name, fmt::format("{}, from 0.000001 to 1000000", unit));
    }
    rates[rate] = value * per_unit;
  }
  return rates;
}

}  // namespace lockstep
