#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

using Token = std::int32_t;

/// The label of a position that is not trained on, as in transformers.
inline constexpr Token no_target = -100;

/// The size of a micro-batch, or a bound on the sizes of all of them.
struct BatchSize {
  Index rows = 0;
  Index tokens = 0;
  Index longest_row = 0;

  bool operator==(const BatchSize& other) const {
    return rows == other.rows && tokens == other.tokens && longest_row == other.longest_row;
  }
  bool has_equal_rows() const { return rows * longest_row == tokens; }
};

enum class Task { language_model, classify, dpo, reward, distill, grpo };

/// Whether its head scores a whole row, and predicts no tokens.
inline bool has_classifier_head(Task task) {
  return task == Task::classify || task == Task::reward;
}

inline bool is_post_training(Task task) {
  return task != Task::language_model && task != Task::classify;
}

/// What the data says of its answers, and so what `MicroBatch::row_values` holds.
enum class Feedback {
  none,
  pairs,   ///< A rejected row follows each chosen one. Both have the margin that is wanted.
  labels,  ///< 1 for a desirable answer, and 0 for another.
  scores
};

/// What a step finds out about a micro-batch before it trains on it, the same on every rank.
struct Guidance {
  /// Log-probabilities by target: the reference's, the policy's in the sampler, and those that a
  /// policy gradient's ratio divides by. With none of the last, that ratio is 1.
  std::vector<float> reference = {}, sampled = {}, before = {};
  std::vector<double> advantages = {};  ///< By target.
  /// By row, how many of its first targets are no part of an answer.
  std::vector<std::int32_t> context_targets = {};
  /// The objective's main loss and its plain cross-entropy are means over different counts. These
  /// factors make up for that, beside the step's one divisor.
  double main_weight = 1, text_weight = 0;
  double baseline = 0;  ///< KTO's estimate of the policy's divergence from the reference.
  /// Of rows that the step leaves out because they have no gradient. They still count in its mean.
  Index absent_targets = 0;
};

/// Rows laid end to end. There is no padding: attention is told where each row starts. Each
/// example of a packed row is a row here.
struct MicroBatch {
  std::vector<Token> tokens;
  std::vector<std::int32_t> row_starts{0};  ///< Ends with the number of tokens.
  std::vector<Index> examples;              ///< By row, its number in the data; it keys dropout.
  std::vector<std::int32_t> target_positions;
  std::vector<Token> target_tokens;          ///< What each target position must predict.
  std::vector<std::int32_t> first_lengths;   ///< To classify: by row, the tokens of its first text.
  std::optional<std::uint64_t> dropout_key;  ///< From the seed and the step; none turns it off.
  /// To generate: by row, where its sequence starts in the key-value cache.
  std::vector<std::int32_t> cache_starts = {};
  std::vector<std::int32_t> sequences = {};  ///< Likewise, the number of its sequence.
  /// If the rows continue sequences, by one token each: the tokens that the cache holds of each.
  std::vector<std::int32_t> cached_lengths = {};
  /// It has the largest size of its data set, and its rows are equally long. That shape comes again
  /// and again, so a GPU compiles attention for it.
  bool is_full = false;
  std::vector<float> row_values = {};  ///< See `Feedback`.
  Guidance guidance = {};

  /// `labels` is aligned with `ids`: position i predicts label i + 1.
  void add_row(const Token* ids, const Token* labels, Index length, Index example = 0) {
    const auto start = static_cast<Index>(tokens.size());
    for (Index position = 0; position + 1 < length; ++position) {
      if (labels[position + 1] == no_target) continue;
      target_positions.push_back(static_cast<std::int32_t>(start + position));
      target_tokens.push_back(labels[position + 1]);
    }
    add_tokens(ids, length, example);
  }

  /// A text or a pair to classify. Its one target is its first position.
  void add_labelled_row(const Token* ids, Index length, Index first_length, Token label,
                        Index example) {
    target_positions.push_back(row_starts.back());
    target_tokens.push_back(label);
    first_lengths.push_back(static_cast<std::int32_t>(first_length));
    add_tokens(ids, length, example);
  }

  void add_tokens(const Token* ids, Index length, Index example) {
    tokens.insert(tokens.end(), ids, ids + length);
    row_starts.push_back(static_cast<std::int32_t>(tokens.size()));
    examples.push_back(example);
  }

  /// One of its rows as a micro-batch to train on.
  MicroBatch only_row(std::size_t row) const {
    const std::int32_t start = row_starts[row];
    const std::int32_t end = row_starts[row + 1];
    MicroBatch one;
    one.add_tokens(&tokens[start], end - start, examples[row]);
    for (std::size_t i = 0; i < target_positions.size(); ++i) {
      if (target_positions[i] < start || target_positions[i] >= end) continue;
      one.target_positions.push_back(target_positions[i] - start);
      one.target_tokens.push_back(target_tokens[i]);
    }
    if (!first_lengths.empty()) one.first_lengths = {first_lengths[row]};
    one.dropout_key = dropout_key;
    return one;
  }

  /// By row, the number of its first target. It ends with the number of targets.
  std::vector<Index> target_starts() const {
    std::vector<Index> starts;
    starts.reserve(row_starts.size());
    for (const std::int32_t start : row_starts) {
      starts.push_back(std::lower_bound(target_positions.begin(), target_positions.end(), start) -
                       target_positions.begin());
    }
    return starts;
  }

  BatchSize size() const {
    const auto rows = static_cast<Index>(row_starts.size()) - 1;
    Index longest = 0;
    for (Index row = 0; row < rows; ++row) {
      longest = std::max<Index>(longest, row_starts[row + 1] - row_starts[row]);
    }
    return {rows, static_cast<Index>(tokens.size()), longest};
  }
  Index targets() const { return static_cast<Index>(target_tokens.size()); }
};

}  // namespace lockstep
