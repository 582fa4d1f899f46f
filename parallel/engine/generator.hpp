#pragma once

#include "parallel/engine/sampler.hpp"

namespace lockstep {

struct Continuation {
  std::vector<Token> tokens;  ///< Without the end token.
  bool is_complete = false;   ///< It ended by itself, and not at a limit.

  bool operator==(const Continuation&) const = default;
};

/// Continues each of a list of prompts once, a round at a time. Its draws go by the prompt's
/// number.
class Generator {
 public:
  Generator(const Communicator& world, Engine& engine, const Model& model,
            const GenerationSettings& settings)
      : sampler_(world, engine, model, settings),
        draws_(RandomStream(settings.seed).branch(for_sampling)),
        prompts_per_round_(settings.pool() * world.size()) {}

  Index prompts_per_round() const { return prompts_per_round_; }

  /// As `Sampler::sample`. `first` is the number of the round's first prompt.
  std::vector<Continuation> run_round(std::span<const std::vector<Token>> prompts, Index first,
                                      const std::function<void()>& between_passes,
                                      const Sampler::Watch& after_pass = {}) const;

 private:
  Sampler sampler_;
  RandomStream draws_;
  Index prompts_per_round_;
};

}  // namespace lockstep
