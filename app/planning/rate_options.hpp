#pragma once

#include "app/options/options.hpp"
#include "parallel/planning/rates.hpp"

namespace lockstep {

/// How a rate is typed and shown.
struct RateOption {
  const char* name;
  const char* unit;
  double per_unit;
};

const RateOption& option_of(Rate rate);
KnownRates read_rates(const Options& options);

}  // namespace lockstep
