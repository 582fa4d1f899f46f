#include "app/job/self_test.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

#include "io/system/host.hpp"

namespace lockstep {
namespace {

Error self_test_failure(const std::string& fault, int rank, const Binding& binding) {
  const std::string place = binding.description.empty()
                                ? fmt::format("rank {}: host {}, kernels: {}", rank, host_name(),
                                              describe_tuned_kernels())
                                : binding.description;
  return Error(fmt::format(
      "the self-test failed in {}. That was on {}. No step was taken; if other hosts pass, this "
      "one is faulty, and otherwise the build or a library is",
      fault, place));
}

}  // namespace

self_test::Usage usage_of(const Inputs& inputs) {
  self_test::Usage usage{inputs.largest_batches()};
  if (inputs.sampling) {
    const GenerationSettings& settings = inputs.sampling->settings;
    usage.generation = {settings.batch, inputs.sampling->longest_prompt, settings.max_length};
    return usage;
  }
  if (!inputs.prompt_set || inputs.prompt_set->prompts.empty()) return usage;
  const auto& [prompts, settings, encoder] = inputs.prompt_set.value();
  Index longest = 1;
  for (const Prompt& prompt : prompts) longest = std::max(longest, std::ssize(prompt.ids));
  const Index added = std::min(settings.most_new_tokens, settings.max_length);
  usage.generation = {std::min(settings.batch, std::ssize(prompts)),
                      std::min(longest, settings.max_length),
                      std::min(longest + added, settings.max_length)};
  return usage;
}

std::string pass_self_test(const Machine& machine, const Workload& work, const Placement& placement,
                           const Inputs& inputs, const Binding& binding) {
  const auto start = std::chrono::steady_clock::now();
  const Communicator& ranks = machine.topology.world;
  const self_test::Findings findings = ranks.make_together([&] {
    try {
      return self_test::test_kernels(machine.space, machine.kernels, work, placement,
                                     usage_of(inputs));
    } catch (const self_test::Fault& fault) {
      throw self_test_failure(fault.what(), ranks.rank(), binding);
    }
  });
  const std::optional<std::string> fault =
      self_test::test_collectives(machine.space, machine.topology, machine.collectives, work.model);
  ranks.together([&] {
    if (fault) throw self_test_failure(*fault, ranks.rank(), binding);
  });
  return_free_memory();

  double closest = 0;
  for (const auto& kernel : findings.closest) closest = std::max(closest, kernel.second);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return fmt::format(
      "self-test: {} kernels in {} shapes{} passed in {:.2f} s, using {:.0f}% of a tolerance at "
      "most",
      findings.closest.size(), findings.shapes, ranks.size() > 1 ? " and the collectives" : "",
      taken.count(), 100 * closest);
}

}  // namespace lockstep
