#include "io/data/packing.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace lockstep {
namespace {

/// The examples that wait for a row, by number and by length.
class WaitingExamples {
 public:
  WaitingExamples(Index count, const std::function<Index(Index)>& length_of)
      : count_(count), length_of_(length_of) {}

  void refill() {
    constexpr std::size_t lookahead = 1024;
    for (; next_ < count_ && lengths_.size() < lookahead; ++next_) {
      const Index length = length_of_(next_);
      lengths_.emplace_hint(lengths_.end(), next_, length);
      longest_first_.emplace(-length, next_);
      tokens_ += length;
    }
  }

  /// Lengths by number.
  const std::map<Index, Index>& all() const { return lengths_; }
  Index mean_length() const { return tokens_ / std::ssize(lengths_); }

  /// The earliest of the longest that fit, other than `taken`; or else -1.
  Index best_for(Index room, Index taken = -1) const {
    auto found = longest_first_.lower_bound({-room, 0});
    if (found != longest_first_.end() && found->second == taken) ++found;
    return found == longest_first_.end() ? -1 : found->second;
  }

  /// Returns its length.
  Index take(Index number) {
    const Index length = lengths_.extract(number).mapped();
    longest_first_.erase({-length, number});
    tokens_ -= length;
    return length;
  }

 private:
  Index count_;
  const std::function<Index(Index)>& length_of_;
  Index next_ = 0;
  Index tokens_ = 0;
  std::map<Index, Index> lengths_;
  std::set<std::pair<Index, Index>> longest_first_;
};

/// The example that leaves the least room, alone or with the best one after it; or else -1.
Index first_of_best_pair(const WaitingExamples& waiting, Index room) {
  Index best = waiting.best_for(room);
  if (best < 0) return best;
  Index least = room - waiting.all().at(best);
  int tries = 32;
  for (const auto& [number, length] : waiting.all()) {
    if (least == 0 || tries-- == 0) break;
    const Index other = length > room ? -1 : waiting.best_for(room - length, number);
    if (other < 0) continue;
    if (const Index left = room - length - waiting.all().at(other); left < least) {
      best = number;
      least = left;
    }
  }
  return best;
}

}  // namespace

Packing Packing::of(Index count, const std::function<Index(Index)>& length_of, Index capacity) {
  Packing packing;
  packing.examples.reserve(count);
  WaitingExamples waiting(count, length_of);
  for (waiting.refill(); !waiting.all().empty();) {
    Index room = capacity;
    for (Index next = waiting.all().begin()->first; next >= 0;) {
      packing.examples.push_back(next);
      room -= waiting.take(next);
      waiting.refill();
      if (waiting.all().empty()) break;
      const auto [earliest, length] = *waiting.all().begin();
      next = room - length >= waiting.mean_length() ? earliest : first_of_best_pair(waiting, room);
    }
    const auto row = packing.examples.begin() + packing.row_starts.back();
    std::sort(row, packing.examples.end());
    packing.most_examples = std::max(packing.most_examples, packing.examples.end() - row);
    packing.most_tokens = std::max(packing.most_tokens, capacity - room);
    packing.row_starts.push_back(std::ssize(packing.examples));
  }
  return packing;
}

}  // namespace lockstep
