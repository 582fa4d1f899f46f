#pragma once

#include <span>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// The mean of some numbers, and their variance as a sample's.
struct Spread {
  double mean = 0;
  double variance = 0;

  /// Of equal numbers, the mean is exactly that number.
  static Spread of(std::span<const double> values);
};

/// GRPO's, for the rewards of one prompt's answers.
std::vector<double> group_advantages(std::span<const double> rewards);

/// Gives MiniLLM's advantages and weights to a step whose guidance has the student's
/// log-probabilities. Those of the teacher are by micro-batch and target.
void add_minillm_advantages(std::span<MicroBatch> step,
                            std::span<const std::vector<float>> of_teacher, double discount);

/// Makes the loss of sampled answers, and that of plain text, each a mean over its own targets.
void weigh_plain_text(std::span<MicroBatch> step, double text_weight);

}  // namespace lockstep
