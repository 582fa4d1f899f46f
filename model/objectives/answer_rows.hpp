#pragma once

#include <span>

#include "model/core/batch.hpp"

namespace lockstep {

/// One row outside its micro-batch, for tasks that change a step's rows before they train on them.
struct AnswerRow {
  std::vector<Token> ids;
  std::vector<Token> labels;  ///< Aligned with the ids.
  Index example = 0;
  /// Its vectors are by target, and `context_targets` has at most one number.
  Guidance guidance = {};

  static std::vector<AnswerRow> all_of(std::span<const MicroBatch> batches);
  static AnswerRow of(std::span<const Token> prompt, std::span<const Token> answer, Index example);

  Index targets() const;
  /// What precedes the last run of targets, or all if it has none; and that run.
  std::span<const Token> prompt() const;
  std::span<const Token> answer() const;
};

/// Consecutive rows, so many for each micro-batch as `sizes` say.
std::vector<MicroBatch> join_rows(std::span<const AnswerRow> rows, std::span<const Index> sizes);

/// ORPO's cross-entropy covers the prompts of chosen answers too, and is a mean over the tokens of
/// a whole step.
void add_chosen_prompts(std::span<MicroBatch> step);

/// For KTO's baseline: each prompt with the answer `distance` rows before it, within `max_length`.
std::vector<AnswerRow> mismatched_rows(std::span<const AnswerRow> rows, Index distance,
                                       Index max_length);

}  // namespace lockstep
