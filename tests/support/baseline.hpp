#pragma once

#include "tests/support/session.hpp"

namespace lockstep::test {

/// Runs a recipe on one plain rank, to compare other layouts with.
class Baseline {
 public:
  Baseline(const Path& model, const Words& options, const Kernels& kernels = tuned_kernels());

  const Inputs& inputs() const { return inputs_; }

  /// Whether all ranks, so set up, report the same numbers and save the same weights.
  bool matches(Setup setup) const;
  bool matches(Session& session) const;
  void expect_match(const Placement& placement) const;

 private:
  Inputs inputs_;
  const Kernels* kernels_;
  std::vector<std::uint64_t> bits_;
};

std::string describe(const Placement& placement);

/// The fixtures that take different paths through this build's kernels.
Words distinct_models();

/// Every stage with every shard size.
std::vector<Placement> shardings();
/// Every tier for each of optimizer, weights and activations.
std::vector<Homes> all_homes();

}  // namespace lockstep::test
