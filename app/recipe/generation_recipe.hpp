#pragma once

#include "app/options/options.hpp"
#include "model/core/batch.hpp"
#include "model/sampling.hpp"

namespace lockstep {

/// The part of a recipe that says how prompts are continued.
struct GenerationRecipe {
  bool only_generates = false;  ///< There are prompts, and no rows to take a loss on.
  bool generates = false;
  bool samples_in_steps = false;  ///< The task trains on answers that these options shape.
  std::vector<std::string> typed_prompts;
  std::string system;
  bool chats = false;  ///< The prompts come turn by turn.
  Sampling sampling;
  Index most_new_tokens = 0;
  Index generation_batch = 0;

  void declare_generation(OptionList& list);
  void declare(OptionList& list) { declare_generation(list); }
  void settle_generation(const Options& options, Command command, Task task);
};

}  // namespace lockstep
