#include "app/options/processor_options.hpp"

#include "model/core/device.hpp"

namespace lockstep {
namespace {

constexpr int most_threads = 512;

}  // namespace

void ProcessorOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::layout);
  list.add("device", is_gpu, choice<bool>({{"cpu", false}, {"cuda", true}}),
           "Must be what this build is for, except in a plan");
  list.add("threads", threads, whole(1, most_threads), "Per rank (its share of its CPU affinity)");
}

ProcessorOptions ProcessorOptions::read(const Options& options, int processors) {
  auto chosen = options.read<ProcessorOptions>();
  if (!options.has("device")) chosen.is_gpu = !Device::shares_host_memory();
  if (!options.has("threads")) chosen.threads = std::min(processors, most_threads);
  return chosen;
}

}  // namespace lockstep
