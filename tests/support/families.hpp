#pragma once

#include "tests/support/session.hpp"

namespace lockstep::test {

/// A case of tests/reference/family_fixtures.py: a small model, its options and what PyTorch made
/// of them.
struct Family {
  explicit Family(const std::string& name);

  static Words names();
  static Words generating_names();
  /// Also has the `recipe` of the recorded steps and the `prompts`.
  static const Json& recorded();

  /// With the case's data and options.
  Inputs inputs(const Words& options, const Slicing& slicing = {}) const;

  Path folder;
  Words options;
  const Json& wanted;
};

/// Values between -1 and 1, as tests/reference/counter_random.py draws them.
RandomStream pattern(const std::string& name, std::uint64_t number);
/// Unlike random initial weights, these leave no bias, norm or adapter without an effect.
void patterned_weights(const TensorSpec& tensor, Index first, std::span<float> values);

/// With patterned weights. It leaves the settings in `inputs`.
std::vector<Continuation> generated(const Communicator& ranks, Inputs& inputs,
                                    const GenerationSettings& settings,
                                    const std::vector<std::vector<Token>>& prompts,
                                    const Placement& placement = {});

}  // namespace lockstep::test
