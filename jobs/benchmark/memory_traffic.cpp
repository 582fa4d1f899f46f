// Prints the bytes that a GPU would move for each token of a model, and the time that follows.
// Usage: memory_traffic CONFIG TERMS_TOGETHER [recompute]
#include <fmt/core.h>

#include <cstdlib>
#include <string>

#include "io/text/json.hpp"
#include "jobs/benchmark/traffic.hpp"

namespace lockstep {
namespace {

void print_traffic(const Path& config, const TrafficLayout& layout) {
  const Device device(1);
  const GpuTraffic traffic =
      count_traffic(device.space(), build_model(read_json_object(config)), layout);
  const auto print = [](const PassTraffic& pass) {
    fmt::print("{:<18}{:>10.0f}{:>10.0f}{:>14.2f}\n", pass.name, pass.bytes / 1e3,
               pass.least_bytes / 1e3, pass.seconds * 1e6);
  };
  fmt::print("{:<18}{:>10}{:>10}{:>14}\n", "For each token", "kB", "least kB", "microseconds");
  for (const PassTraffic& pass : traffic.passes) print(pass);
  print(traffic.total("Between products", GpuTraffic::activations));
  const PassTraffic all = traffic.total("All", GpuTraffic::products);
  print(all);
  fmt::print(
      "Modelled: {:.0f} tokens/s, with {} rows of {} tokens, {} TB/s, {} TFLOP/s in products, {} "
      "in "
      "attention, and {} microseconds more a call\n",
      1 / all.seconds, layout.size.rows, layout.size.longest_row, GpuTraffic::bytes_a_second / 1e12,
      GpuTraffic::product_flops / 1e12, GpuTraffic::attention_flops / 1e12,
      GpuTraffic::seconds_a_call * 1e6);
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    const bool recomputes = argc == 4 && std::string(argv[3]) == "recompute";
    const long terms = argc == 3 || recomputes ? std::strtol(argv[2], nullptr, 10) : 0;
    if (terms < 1) throw std::invalid_argument("expected CONFIG TERMS_TOGETHER [recompute]");
    lockstep::print_traffic(argv[1], {.terms_together = terms, .recomputes = recomputes});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "memory_traffic: %s\n", error.what());
    return 1;
  }
}
