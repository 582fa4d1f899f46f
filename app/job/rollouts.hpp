#pragma once

#include "app/job/answer_judge.hpp"
#include "model/objectives/answer_rows.hpp"

namespace lockstep {

/// Micro-batches that are ready for their passes, and what was learned on the way.
struct GuidedRows {
  struct Figure {
    std::string_view metric;
    double value;
  };

  std::vector<MicroBatch> batches = {};
  std::vector<Figure> figures = {};  ///< Each is one value of its metric's mean.
  std::string samples = {};          ///< On rank 0: a line of JSON for each sampled answer.
  std::optional<std::uint64_t> reward_hash = {};

  void add_figures_to(Tally& tally) const {
    for (const auto& [metric, value] : figures) tally.add(metric, value);
  }
};

/// Puts answers that the policy samples in the place of the data's.
class Rollouts {
 public:
  Rollouts(const Communicator& world, const Inputs& inputs, Engine& engine)
      : world_(world), inputs_(inputs), recipe_(inputs.recipe), engine_(engine) {}

  /// As `Guide::prepare`.
  GuidedRows answer(const Dataset& data, std::span<const MicroBatch> batches, Index step);

 private:
  /// The key of a row's draws, if the policy answers it.
  std::optional<std::uint64_t> key_of(const Dataset& data, const AnswerRow& row, Index place,
                                      Index step) const;
  AnswerRow with_guidance(const AnswerRow& asked, const SampledAnswer* answer, bool is_text) const;
  /// Gives each row its advantage, and returns the targets of the rows that it then leaves out.
  Index add_advantages(std::span<const Rewards::Scored> rewards, std::vector<AnswerRow>& rows,
                       GuidedRows& guided, std::vector<double>& advantages, bool trains) const;

  const Communicator& world_;
  const Inputs& inputs_;
  const Recipe& recipe_;
  Engine& engine_;
  std::optional<AnswerJudge> judge_;
};

/// Consecutive rows as the fewest micro-batches within the `limit`.
std::vector<MicroBatch> cut_rows(std::span<const AnswerRow> rows, BatchLimit limit);

}  // namespace lockstep
