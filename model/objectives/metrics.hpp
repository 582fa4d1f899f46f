#pragma once

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// Which way a metric improves. `--keep-best` takes those that have a way.
enum class Better { lower, higher, neither };

/// How the values of rows or micro-batches become the one that is logged.
enum class Reduction {
  none,   ///< It is measured once for a step.
  count,  ///< A sum of whole numbers, which gets no chart.
  mean,
  f1  ///< Of two labels, that of the second. Of more, the mean over those wanted or predicted.
};

struct Metric {
  std::string_view name;  ///< In the logs and in TensorBoard.
  Better better;
  Reduction reduction;
  std::string_view title = {};  ///< With one, the report charts it for each step.

  bool beats(double one, double other) const {
    return better == Better::lower ? one < other : one > other;
  }
};

/// In the order of a line of `eval.jsonl`, and of the report's charts.
inline constexpr auto all_metrics = std::to_array<Metric>({
    {"loss", Better::lower, Reduction::mean, "Loss"},
    {"targets", Better::neither, Reduction::count},
    {"examples", Better::neither, Reduction::count},
    {"reward", Better::higher, Reduction::mean, "Reward"},
    {"reward_deviation", Better::neither, Reduction::mean, "Deviation of a group's rewards"},
    {"accuracy", Better::higher, Reduction::mean, "Accuracy"},
    {"margin", Better::higher, Reduction::mean, "Margin"},
    {"chosen_reward", Better::neither, Reduction::mean, "Reward of chosen answers"},
    {"rejected_reward", Better::neither, Reduction::mean, "Reward of rejected answers"},
    {"absolute_error", Better::lower, Reduction::mean, "Absolute error"},
    {"kl", Better::lower, Reduction::mean, "KL divergence"},
    {"text_loss", Better::lower, Reduction::mean, "Cross-entropy"},
    {"answer_tokens", Better::neither, Reduction::mean, "Tokens of a sampled answer"},
    {"complete_share", Better::higher, Reduction::mean, "Share of answers that end by themselves"},
    {"clipped_share", Better::neither, Reduction::mean, "Share of clipped tokens"},
    {"sampler_gap", Better::neither, Reduction::mean},
    {"f1", Better::higher, Reduction::f1},
    {"rouge_l", Better::higher, Reduction::mean},
    {"exact_match", Better::higher, Reduction::mean},
    {"grad_norm", Better::neither, Reduction::none, "Gradient norm"},
    {"balance_loss", Better::neither, Reduction::none, "Balance loss"},
    {"most_expert_load", Better::neither, Reduction::none, "Busiest expert over an even share"},
    {"lr", Better::neither, Reduction::none, "Learning rate"},
    {"tokens_per_second", Better::neither, Reduction::none, "Tokens per second"},
    {"mfu", Better::neither, Reduction::none, "Model FLOP utilisation"},
    {"loss_scale", Better::neither, Reduction::none, "Loss scale"},
});

/// Null if none has that name.
const Metric* find_metric(std::string_view name);

/// Reduces values as their metrics say. Each sum runs in the order of the calls, so callers keep
/// that of the rows.
class Tally {
 public:
  /// For a mean, `sum` is that of so many `values`.
  void add(std::string_view name, double sum, Index values = 1);
  void add_prediction(std::string_view name, Token wanted, Token predicted, Index labels);

  bool has(std::string_view name) const { return totals_.contains(find_metric(name)); }
  double value(std::string_view name) const;

 private:
  struct LabelCounts {
    double hits = 0;
    double mentions = 0;

    double f1() const { return mentions > 0 ? 2 * hits / mentions : 0; }
  };
  struct Totals {
    double sum = 0;
    Index values = 0;
    std::vector<LabelCounts> by_label;
  };

  std::map<const Metric*, Totals> totals_;
};

}  // namespace lockstep
