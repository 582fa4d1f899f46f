#pragma once

#include <numeric>
#include <set>

#include "parallel/engine/rank_context.hpp"
#include "parallel/engine/step_traffic.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/planning/resources.hpp"

namespace lockstep {

/// The mean micro-batch of the rank that a step waits for.
struct PassLoad {
  double rows = 0;
  double tokens = 0;
  double targets = 0;
  double attention_operations = 0;
  double sampled_tokens = 0;  ///< Those of its targets that the model must generate first.

  static PassLoad of(const Model& model, const MicroBatch& batch);
  /// Rows of one length.
  static PassLoad of_rows(const Model& model, double rows, double tokens, double targets);
  /// The largest that `work` allows, with a target at every position that can have one.
  static PassLoad of_largest(const Workload& work);

  void add(const PassLoad& other, double times = 1);
  /// Of training, in all blocks together.
  double block_operations(const Model& model) const {
    return model.operations.per_token() * tokens + attention_operations;
  }
  double head_operations(const Model& model) const { return model.operations.per_target * targets; }
  BatchSize size() const;
};

enum class Cost { compute, recomputation, integer_sums, update, copies, link, disk };
inline constexpr std::array cost_names{"compute", "recomputation", "integer_sums", "update",
                                       "copies",  "link",          "disk"};

/// Seconds that each kind of work adds to a step. What hides behind other work adds none.
struct StepTime {
  std::array<double, cost_names.size()> parts{};
  double idle = 0;  ///< The part of the total in which the device only waits.

  double& operator[](Cost cost) { return parts[static_cast<std::size_t>(cost)]; }
  double operator[](Cost cost) const { return parts[static_cast<std::size_t>(cost)]; }
  double total() const { return std::reduce(parts.begin(), parts.end()); }
  void add(const StepTime& other, double times = 1);
};

/// Turns work and traffic into time, by arithmetic alone. docs/scaling.md describes it.
class CostModel {
 public:
  CostModel(const Workload& work, const Resources& resources, const PassLoad& pass);

  StepTime time_of(const Placement& placement, const StepTraffic& step) const;

  /// The known one, or else a round figure.
  double rate(Rate which) const { return rates_[which]; }
  const PassLoad& pass() const { return pass_; }
  const TermPasses& term_passes() const { return term_passes_; }

  /// Bytes of memory that a pass over the integer sums moves for one of them.
  static constexpr double sum_pass_bytes = 16;
  /// The same for the host's update of one parameter: it reads the gradient, and reads and writes
  /// the states.
  static double host_update_bytes(double state_bytes) { return 4 + 2 * state_bytes; }

 private:
  /// Work on the device, or on a CPU's cores, and transfers that can run beside it.
  struct Stretch {
    StepTime busy;
    StepTime beside;
    double in_chunks = 0;  ///< The seconds of products, beside which rows travel.
  };

  void count_updates(const Workload& work);
  void count_guidance(const Workload& work);
  /// Of a micro-batch's work, for the busiest of its row ranks.
  struct Shares {
    double of_tokens = 1;
    double of_heads = 1;
    Index chunks = 1;

    /// Of so many operations, among which those of attention go by heads.
    double of(double operations, double attention) const {
      return (operations - attention) * of_tokens + attention * of_heads;
    }
  };

  Shares shares_of(const Placement& placement) const;
  void add_forward(Stretch& stretch, const Placement& placement, Index micro_batches) const;
  void add_backward(Stretch& stretch, const Placement& placement, Index micro_batches) const;
  void add_exchanges_in_row(Stretch& stretch, const Placement& placement,
                            const Traffic& moved) const;
  double converted_bytes(const Placement& placement, Index micro_batches) const;
  void add_update(Stretch& stretch, const Placement& placement) const;
  void add_transfers(Stretch& stretch, const Placement& placement, const Traffic& moved) const;
  double bytes_between_nodes(const Placement& placement, const Traffic& moved) const;
  StepTime overlapped(const Stretch& stretch) const;

  Resources resources_;
  ByRate<double> rates_;
  PassLoad pass_;
  TermPasses term_passes_;
  bool trains_;
  Index chunk_tokens_;
  std::set<Index> head_counts_;  ///< Of the mixers.
  /// What one kind of update works on.
  struct Updated {
    double elements = 0;
    double state_bytes = 0;
    double rounded_bytes = 0;  ///< Of the compute weights that it makes, if they have a copy.
  };
  Updated by_rule_;
  Updated by_muon_;
  double orthogonalising_operations_ = 0;
  /// These five are for one micro-batch. The head's work counts with the backward pass.
  double forward_operations_ = 0;
  double backward_operations_ = 0;
  double recomputed_operations_ = 0;
  double repeatable_operations_ = 0;        ///< The part of those that selective recomputation has.
  std::vector<double> converted_elements_;  ///< By unit.
  /// For one micro-batch: sampling it, and the passes of frozen models over it.
  double sampling_seconds_ = 0;
  double scoring_operations_ = 0, scoring_attention_ = 0;
  double generating_passes_ = 0;  ///< Likewise.
  /// The share of a stretch's transfers that has no work beside it.
  double exposed_share_ = 0;
};

}  // namespace lockstep
