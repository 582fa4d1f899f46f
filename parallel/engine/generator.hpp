#pragma once

#include "model/sampling.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

struct GenerationSettings {
  Sampling sampling = {};
  Index most_new_tokens = 128;
  Index batch = 8;       ///< Prompts that go through the model together.
  Index max_length = 0;  ///< Of a prompt together with what follows it.
  std::uint64_t seed = 0;
  std::vector<Token> end_tokens = {};

  /// Makes room in an engine for generating.
  void widen(Workload& work) const;
};

struct Continuation {
  std::vector<Token> tokens;  ///< Without the end token.
  bool is_complete = false;   ///< It ended by itself, and not at a limit.

  bool operator==(const Continuation&) const = default;
};

/// Continues prompts with a key-value cache. Batches are cut by the prompts' numbers and each stays
/// on one rank, and a draw is keyed by its prompt and place, so every layout gives the same tokens.
class Generator {
 public:
  Generator(const Communicator& world, Engine& engine, const Model& model,
            GenerationSettings settings)
      : world_(world), engine_(engine), model_(model), settings_(std::move(settings)) {}

  /// A batch for each rank.
  Index prompts_per_round() const { return settings_.batch * world_.size(); }

  /// Collective, with the same result on all ranks. `first` is the number of the round's first
  /// prompt. `between_passes` may communicate.
  std::vector<Continuation> run_round(std::span<const std::vector<Token>> prompts, Index first,
                                      const std::function<void()>& between_passes) const;

 private:
  const Communicator& world_;
  Engine& engine_;
  const Model& model_;
  GenerationSettings settings_;
};

}  // namespace lockstep
