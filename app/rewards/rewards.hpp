#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "app/recipe/recipe.hpp"
#include "io/tokenizer/pattern.hpp"
#include "model/core/batch.hpp"

namespace lockstep {

class Dataset;
class RewardProgram;

struct RewardedAnswer {
  /// `prompt`, `record` with the data's other fields, and perhaps the text `reference`.
  const OrderedJson* item;
  /// Without a tokenizer, the ids with spaces between them.
  std::string text;
  std::vector<Token> ids;
  bool is_complete;
};

/// What a recipe's rewards make of sampled answers.
class Rewards {
 public:
  struct Scored {
    std::vector<double> parts;  ///< As `names`, and without the weights.
    double total;
  };

  /// Starts nothing.
  explicit Rewards(const Recipe& recipe);

  /// In the order of the weights. The reward model's is "model", and the program's "program".
  const std::vector<std::string>& names() const { return names_; }
  /// An input error if a built-in reward would not find its field, or a number in that.
  void require_usable(const OrderedJson& item) const;
  void require_rewardable(const Dataset& data) const;
  /// `model_scores` is empty with no reward model. The first call starts the user's program, so
  /// only one rank calls it. It fails as `RewardProgram::ask` does.
  std::vector<Scored> score(std::span<const RewardedAnswer> answers,
                            std::span<const double> model_scores);

 private:
  bool is_earned(BuiltInReward reward, const OrderedJson& item, const std::string& answer) const;

  std::vector<BuiltInReward> built_in_;
  std::string field_;
  std::optional<tokenizing::Pattern> pattern_;
  bool has_model_;
  std::shared_ptr<RewardProgram> program_;
  std::vector<std::string> names_;
  std::vector<double> weights_;
};

}  // namespace lockstep
