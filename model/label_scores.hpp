#pragma once

#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// Counts a classifier's hits and misses.
class LabelScores {
 public:
  explicit LabelScores(Index labels) : by_label_(labels) {}

  void add(Token wanted, Token predicted) {
    ++examples_;
    ++by_label_[wanted].mentions;
    ++by_label_[predicted].mentions;
    if (wanted == predicted) ++by_label_[wanted].hits;
  }

  double accuracy() const {
    double hits = 0;
    for (const Counts& label : by_label_) hits += label.hits;
    return hits / examples_;
  }

  /// Of two labels, that of the second. Of more, the mean over those that were wanted or predicted.
  double f1() const {
    if (by_label_.size() == 2) return by_label_.back().f1();
    double sum = 0;
    double labels = 0;
    for (const Counts& label : by_label_) {
      sum += label.f1();
      labels += label.mentions > 0 ? 1 : 0;
    }
    return sum / labels;
  }

 private:
  struct Counts {
    double hits = 0;
    double mentions = 0;

    double f1() const { return mentions > 0 ? 2 * hits / mentions : 0; }
  };

  std::vector<Counts> by_label_;
  double examples_ = 0;
};

}  // namespace lockstep
