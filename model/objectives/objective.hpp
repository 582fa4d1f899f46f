#pragma once

#include <memory>
#include <optional>
#include <span>

#include "model/objectives/head_pass.hpp"
#include "model/objectives/metrics.hpp"
#include "model/objectives/post_training.hpp"

namespace lockstep {

/// What turns a head's outputs into a loss and metrics. It sees one whole micro-batch at a time, so
/// nothing that it computes can follow the layout. What takes a `HeadPass` is collective over the
/// owners of its chunks.
class Objective {
 public:
  virtual ~Objective() = default;

  /// A step's loss is the sum of its losses over the sum of these.
  virtual Index divisor(const MicroBatch& batch) const = 0;
  /// Writes a loss for each target. Given a `weight`, it back-propagates that times their sum into
  /// the chunks' gradients and into the head's weights.
  virtual void apply(const HeadPass& at, std::optional<float> weight) const = 0;
  virtual Index floats_per_target() const { return 1; }
  virtual bool needs_teacher() const { return false; }

  /// What all ranks learn of a micro-batch after `apply`. The first is its summed loss,
  /// with `neutral_loss` taken off each term, so that a mean of neutral losses is exact.
  virtual Index step_score_count() const { return 1; }
  virtual std::vector<double> step_scores(const HeadPass& at) const;
  virtual double neutral_loss() const { return 0; }
  /// The metrics of a step, if it has more than its loss.
  virtual void add_step_scores(std::span<const double> /*scores*/, Tally& /*tally*/) const {}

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

/// That of the settings' task.
std::unique_ptr<Objective> post_training_objective(const PostTraining& settings);
/// These two only score, with a number for each target: its log-probability, or the one output of
/// a classifier.
std::unique_ptr<Objective> log_probability_objective(double temperature);
std::unique_ptr<Objective> output_objective();

/// `Kernels::cross_entropy` of the logits over a temperature. Samplers, policies and references all
/// take their log-probabilities from it.
void cross_entropy_at(const Compute& compute, double temperature, const Matrix& logits,
                      const Token* targets, float weight, float* losses, const Matrix& gradient);

}  // namespace lockstep
