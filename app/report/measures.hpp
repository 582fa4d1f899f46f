#pragma once

#include "io/text/json.hpp"

// When two values of a held-out metric say which run is better, and when they measure other things.

namespace lockstep {

/// What a run's evaluations were made on, and what decides the meaning of their metrics.
class Measure {
 public:
  /// `targets` and `examples` are an evaluation's counts. The identity may be empty.
  Measure(Json identity, double targets, double examples);

  /// The recipe, with the values that its record leaves out.
  const Json& recipe() const { return recipe_; }

  /// Why `metric` does not measure the same in both, such as "--beta". Empty if it does.
  std::vector<std::string> differences(const Measure& other, std::string_view metric) const;

 private:
  bool has_same(const Measure& other, const std::string& option) const;
  bool has_same_examples(const Measure& other, std::string_view metric) const;
  std::vector<std::string> options_behind(std::string_view metric) const;

  Json identity_;
  Json recipe_;
  double targets_;
  double examples_;
};

}  // namespace lockstep
