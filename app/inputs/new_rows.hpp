#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "app/recipe/recipe.hpp"

namespace lockstep {

/// The rows of the embedding and the head that belong to tokens which the model's files do not
/// know. They are spare rows of those tables, or lie beyond them.
struct NewRows {
  using ReadStored = std::function<void(Index first, std::span<float> values)>;

  Index stored = 0;                ///< The rows that the files have.
  Index known = 0;                 ///< The first of those, which belong to tokens.
  Index vocabulary = 0;            ///< The rows that the model has.
  std::vector<Token> tokens = {};  ///< Those with a new row, sorted.
  std::vector<Token> named = {};   ///< The ids of `--add-tokens`, new or not.

  /// `configured` is the vocabulary's size in the model's `config.json`.
  static NewRows find(const Recipe& recipe, const Path& model_folder, Index configured);

  /// Part of a table, in which each new row is the mean of the known ones. Only a part that has a
  /// new row makes it read all of those, once. Their sums have one order, whoever asks.
  void read(const TensorSpec& table, Index first, std::span<float> values,
            const ReadStored& read_stored) const;
  std::vector<std::string> describe(const Recipe& recipe) const;

  mutable std::map<std::string, std::vector<float>> means = {};  ///< By table, once known.
};

}  // namespace lockstep
