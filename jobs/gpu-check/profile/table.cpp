#include "jobs/gpu-check/profile/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>

namespace lockstep::profile {
namespace {

struct Total {
  std::string name;
  int calls = 0;
  double bytes = 0;
  double operations = 0;
  double seconds = 0;
};

std::vector<Total> slowest_first(const std::vector<Call>& calls, bool by_shape) {
  std::map<std::string, Total> named;
  for (const Call& call : calls) {
    const std::string name = call.kernel + (by_shape ? " " + call.shape : "");
    Total& total = named[name];
    total = {name, total.calls + 1, total.bytes + call.bytes, total.operations + call.operations,
             total.seconds + call.seconds};
  }
  std::vector<Total> totals;
  totals.reserve(named.size());
  for (const auto& entry : named) totals.push_back(entry.second);
  std::ranges::sort(totals, std::greater{}, &Total::seconds);
  return totals;
}

std::string rate_of(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? fmt::format("{:.4g}", amount / seconds) : "-";
}

void print_table(const char* prefix, const std::vector<Total>& totals, double step_seconds) {
  fmt::print("{}{:>10} {:>6} {:>6} {:>8} {:>8}  kernel\n", prefix, "ms", "share", "calls", "GB/s",
             "TFLOP/s");
  for (const Total& total : totals) {
    fmt::print("{}{:10.3f} {:5.1f}% {:6} {:>8} {:>8}  {}\n", prefix, 1e3 * total.seconds,
               100 * total.seconds / step_seconds, total.calls,
               rate_of(1e-9 * total.bytes, total.seconds),
               rate_of(1e-12 * total.operations, total.seconds), total.name);
  }
}

}  // namespace

void print_tables(const std::vector<Call>& calls, double step_seconds) {
  Total between{.name = "(between kernels)", .seconds = step_seconds};
  for (const Call& call : calls) between.seconds -= call.seconds;
  std::vector<Total> kernels = slowest_first(calls, false);
  kernels.push_back(between);
  fmt::print(
      "figure: a step of {:.3f} s. Times are measured; bytes and operations are modelled from "
      "the arguments\n",
      step_seconds);
  print_table("figure: ", kernels, step_seconds);
  fmt::print("By shape:\n");
  print_table("", slowest_first(calls, true), step_seconds);
}

}  // namespace lockstep::profile
