#pragma once

#include "model/objectives/objective.hpp"

namespace lockstep {

/// Its scores are the logits of each row.
std::unique_ptr<Objective> class_logits_objective(Index labels);

/// Adds what evaluating with the `label_objective` adds for a row with these logits.
void add_classified_row(std::span<const float> logits, Token wanted, Tally& tally);

}  // namespace lockstep
