#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// What a classifier or a reward model makes of each record, as lines of JSON in their order.
class Predictions {
 public:
  /// Refuses a model whose head would be random.
  Predictions(Job& job, const Dataset& data);

  /// These two are collective, and take the micro-batches in the data's order. This one does the
  /// work of `Engine::evaluate` too, for the rows that have a label.
  void classify(std::span<const MicroBatch> batches, Tally& tally,
                std::span<Tally* const> subtotals);
  void score(std::span<const MicroBatch> batches);

  /// On rank 0, after the last micro-batch.
  std::string take_lines();

 private:
  void add(Index example, const nlohmann::ordered_json& fields);
  void add_skipped_before(Index record);
  void add_line(const nlohmann::ordered_json& line);
  nlohmann::ordered_json class_fields(std::span<const float> logits, Token label) const;

  Job& job_;
  const Dataset& data_;
  std::vector<std::string> classes_;
  Index next_record_ = 0;
  std::string lines_;
};

}  // namespace lockstep
