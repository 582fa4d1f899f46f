#pragma once

#include "app/inputs/identity.hpp"
#include "io/run/recorded_run.hpp"

namespace lockstep {

/// What the logs and identities of two runs or checkpoints say about them. It reads no weights.
struct Comparison {
  // NOLINTNEXTLINE(bugprone-exception-escape): the null Json that it starts with cannot throw
  struct Field {
    std::string name;
    Json a;
    Json b;
  };
  struct Cause {
    std::string kind;  ///< "recipe", "earlier_recipe", "processor", "build" or "unknown".
    std::string text;
  };

  static Comparison of(const RecordedRun& a, const RecordedRun& b);

  bool is_same() const { return changes.empty() && identical_through && !first_difference; }

  std::vector<IdentityChange> changes;
  std::optional<Index> identical_through;  ///< The last step of both before any difference.
  std::optional<Index> first_difference;
  std::vector<Field> fields;  ///< What differs at that step, in the order that a step computes.
  std::vector<Cause> causes;  ///< What can explain it.

  std::string verdict;               ///< Such as "a and b are identical through step 12".
  std::vector<std::string> details;  ///< All the rest, in sentences.
};

}  // namespace lockstep
