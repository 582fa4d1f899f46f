// Times the update of a model whose state is in host memory, digest included.
// Usage: host_adamw CONFIG THREADS. Each line on standard input asks for one update.
#include <fmt/core.h>

#include <chrono>
#include <iostream>

#include "io/text/json.hpp"
#include "model/core/random.hpp"
#include "offload/timeline.hpp"
#include "parallel/engine/adamw_rule.hpp"
#include "parallel/engine/optimizer.hpp"

namespace lockstep {
namespace {

void fill(std::span<float> values) {
  const RandomStream random(0);
  for (Index i = 0; i < std::ssize(values); ++i) {
    values[i] = i < block_size ? 0.01F * random.normal(i) : values[i - block_size];
  }
}

void time_updates(const Path& config, int threads) {
  const MpiSession mpi;
  const Device device(1);
  const Model model = build_model(read_json_object(config));
  const Topology topology = Topology::create(mpi.world(), 1);
  MpiCollectives collectives(topology);
  Waits waits;
  const Machine machine{device.space(), tuned_kernels(), topology, collectives, waits, threads};
  RankContext rank({model, DType::fp32, {1, 1}, adamw_optimization({.weight_decay = 0.1})},
                   {.homes = {Tier::host, Tier::host}}, 1, &machine);
  WeightStore weights(rank);
  GradientStore gradients(rank);
  Optimizer optimizer(rank, weights, gradients);
  for (GroupId group = 0; group < rank.group_count(); ++group) {
    fill(weights.master(group).as<float>());
    fill(gradients.totals(group).as<float>());
  }

  for (std::string request; std::getline(std::cin, request);) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.start_update(1e-4, 1);
    optimizer.finish_update();
    fmt::print("{{\"parameters\": {}, \"seconds\": {}}}\n", model.parameter_count(),
               seconds_since(start));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::invalid_argument("expected CONFIG THREADS");
    lockstep::time_updates(argv[1], std::stoi(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "host_adamw: %s\n", error.what());
    return 1;
  }
}
