#pragma once

#include "app/inputs/inputs.hpp"
#include "app/inputs/scored_rows.hpp"
#include "app/rewards/rewards.hpp"
#include "parallel/engine/sampler.hpp"

namespace lockstep {

struct AnsweredPrompt {
  Index example;
  std::span<const Token> prompt;
  const SampledAnswer& answer;
};

/// Gives GRPO's answers their rewards. Rank 0 reads them as text, and all ranks run the reward
/// model.
class AnswerJudge {
 public:
  AnswerJudge(const Communicator& world, const Inputs& inputs, Engine& engine)
      : world_(world), inputs_(inputs), engine_(engine), rewards_(inputs.recipe) {}

  /// Collective. Only rank 0 gets the parts of each reward.
  std::vector<Rewards::Scored> reward(const Dataset& data,
                                      std::span<const AnsweredPrompt> answered);
  const std::vector<std::string>& names() const { return rewards_.names(); }

 private:
  Example row_to_score(const FrozenInput& judge, const AnsweredPrompt& answered,
                       const RewardedAnswer& text);
  std::vector<double> model_scores(const Dataset& data, std::span<const AnsweredPrompt> answered,
                                   std::span<const RewardedAnswer> texts);

  const Communicator& world_;
  const Inputs& inputs_;
  Engine& engine_;
  Rewards rewards_;
  std::optional<ScoredRowEncoder> row_encoder_;
};

/// Refuses a record that lacks what the recipe's rewards compare with.
void require_rewardable_records(const Inputs& inputs);

// Both are for rank 0. Without a tokenizer, they give the ids with spaces between them.
std::string text_of_tokens(const Inputs& inputs, std::span<const Token> ids, bool skips_special);
/// Without its end token.
std::string text_of_answer(const Inputs& inputs, const SampledAnswer& answer);

}  // namespace lockstep
