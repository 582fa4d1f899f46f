#include "parallel/engine/generator.hpp"

#include <fmt/core.h>

namespace lockstep {

std::vector<Continuation> Generator::run_round(std::span<const std::vector<Token>> prompts,
                                               Index first,
                                               const std::function<void()>& between_passes,
                                               const Sampler::Watch& after_pass) const {
  std::vector<SampleRequest> requests;
  for (Index number = first; const std::vector<Token>& prompt : prompts) {
    requests.push_back({prompt, 1, draws_.bits(number), fmt::format("prompt {}", number + 1)});
    ++number;
  }
  std::vector<Continuation> all;
  for (SampledAnswer& answer : sampler_.sample(requests, between_passes, after_pass)) {
    if (answer.is_complete) answer.tokens.pop_back();
    all.push_back({std::move(answer.tokens), answer.is_complete});
  }
  return all;
}

}  // namespace lockstep
