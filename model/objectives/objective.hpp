#pragma once

#include <memory>
#include <span>

#include "model/objectives/metrics.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// One micro-batch that has reached the head.
struct HeadPass {
  const Head& head;
  Pass pass;
  Matrix input;
  float* losses;  ///< Device memory for a number per token.
};

/// What turns a head's outputs into a loss and metrics. It sees one micro-batch at a time, on one
/// rank, so nothing that it computes can follow the layout.
class Objective {
 public:
  virtual ~Objective() = default;

  /// A step's loss is the sum of its losses over the sum of these.
  virtual Index divisor(const MicroBatch& batch) const = 0;
  /// Writes a loss for each target. Back-propagates `weight` times their sum into `gradient` and
  /// into the head's weights.
  virtual void back_propagate(const HeadPass& at, float weight, const Matrix& gradient) const = 0;

  /// Evaluation has two halves. One rank `score`s a micro-batch, as `score_count` numbers. Every
  /// rank then gets those of all micro-batches, and adds them to a tally in order.
  virtual Index score_count(const MicroBatch& batch) const = 0;
  virtual std::vector<double> score(const HeadPass& at) const = 0;
  virtual void add_scores(const MicroBatch& batch, std::span<const double> scores,
                          Tally& tally) const = 0;
  /// The rows of a micro-batch that it scores, if the recipe has so many.
  virtual Index scored_rows(Index micro_batch) const { return micro_batch; }
  /// What `add_scores` gives.
  virtual std::vector<std::string_view> metrics() const = 0;

  /// The loss of a model that only guesses.
  virtual double chance_loss() const = 0;
};

/// The cross-entropy of each next token.
std::unique_ptr<Objective> next_token_objective(Index vocabulary);
/// The cross-entropy of each row's label. Evaluation also counts hits.
std::unique_ptr<Objective> label_objective(Index labels);

/// In the order of the targets, once the kernels have written them.
double sum_of_losses(const ExecSpace& space, const float* losses, Index targets);

}  // namespace lockstep
