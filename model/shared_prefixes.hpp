#pragma once

#include <functional>

#include "model/core/batch.hpp"

namespace lockstep {

/// Which tokens of a micro-batch are computed, if each row takes its first tokens from the row
/// before it where they are the same. Answers to one prompt then compute that prompt once. A row
/// keeps every position from its first target on, so no two targets share one.
struct SharedPrefixes {
  std::vector<std::int32_t> sources;        ///< By token, the computed one that stands for it.
  std::vector<std::int32_t> places;         ///< By computed token, its place in the micro-batch.
  std::vector<std::int32_t> row_starts{0};  ///< Among the computed tokens.

  /// `are_alike` tells whether rows of two lengths give their tokens the same values.
  static SharedPrefixes of(const MicroBatch& batch,
                           const std::function<bool(Index, Index)>& are_alike);

  Index repeated_tokens() const { return std::ssize(sources) - std::ssize(places); }

  /// Of values by token, those of the computed ones.
  template <class Value>
  std::vector<Value> computed(const std::vector<Value>& values) const {
    std::vector<Value> kept;
    kept.reserve(places.size());
    for (const std::int32_t place : places) kept.push_back(values[place]);
    return kept;
  }
};

}  // namespace lockstep
