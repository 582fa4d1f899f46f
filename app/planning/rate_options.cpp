#include "app/planning/rate_options.hpp"

#include <fmt/core.h>

namespace lockstep {

const RateOption& option_of(Rate rate) {
  static constexpr ByRate<RateOption> rate_options{
      {{{"compute-rate", "TFLOP/s", 1e12, "in the layers; rates guide choices and plans"},
        {"memory-rate", "GB/s", 1e9, "in the device's memory, read plus written"},
        {"copy-rate", "GB/s", 1e9, "between device and host, each way"},
        {"local-link-rate", "GB/s", 1e9, "to the ranks of its own node"},
        {"link-rate", "GB/s", 1e9, "to other nodes"},
        {"disk-rate", "GB/s", 1e9, "in --offload-dir, read plus written"}}}};
  return rate_options[rate];
}

void declare_rates(OptionList& list, KnownRates& rates) {
  for (const Rate rate : all_rates) {
    const RateOption& option = option_of(rate);
    // Anything else was meant in another unit.
    const ValueType<double> in_units = value_types::real(
        Range::positive, 1e-6, 1e6, fmt::format("{}, from 0.000001 to 1000000", option.unit));
    const auto parse = [=](const TypedValue& typed) {
      return in_units.parse(typed) * option.per_unit;
    };
    list.add(option.name, rates[rate], ValueType<double>{"X", parse},
             fmt::format("A rank's {} {}", option.unit, option.where));
  }
}

}  // namespace lockstep
