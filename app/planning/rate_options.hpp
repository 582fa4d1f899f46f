#pragma once

#include "app/options/options.hpp"
#include "parallel/planning/rates.hpp"

namespace lockstep {

/// How a rate is typed and shown.
struct RateOption {
  const char* name;
  const char* unit;
  double per_unit;
  const char* where;  ///< For the help.
};

const RateOption& option_of(Rate rate);
void declare_rates(OptionList& list, KnownRates& rates);

}  // namespace lockstep
