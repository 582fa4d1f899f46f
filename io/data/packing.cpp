#include "io/data/packing.hpp"

#include <algorithm>
#include <bit>
#include <list>

namespace lockstep {
namespace {

/// The examples that wait for a row. Of equally long ones the earliest goes first, so a length
/// names one. Every start packs millions of them, which trees would make too slow.
class WaitingExamples {
 public:
  struct Entry {
    Index number;
    Index length;
    std::list<Entry>::iterator next_as_long = {};
  };

  WaitingExamples(Index count, const std::function<Index(Index)>& length_of)
      : count_(count), length_of_(length_of) {
    constexpr Index lookahead = 1024;
    while (next_ < std::min(count_, lookahead)) admit(all_.emplace(all_.end()));
  }

  const std::list<Entry>& in_order() const { return all_; }
  Index mean_length() const { return tokens_ / std::ssize(all_); }

  /// The greatest length that fits, once one example of `taken` is gone; or else -1.
  Index best_for(Index room, Index taken = -1) const {
    const Index best = longest_within(room);
    return best >= 0 && best == taken && queues_[best].size == 1 ? longest_within(best - 1) : best;
  }

  /// Returns its number, and lets the next example wait in its place.
  Index take(Index length) {
    Queue& queue = queues_[length];
    const auto entry = queue.first;
    const Index number = entry->number;
    queue.first = entry->next_as_long;
    if (--queue.size == 0) occupied_[length / 64] ^= std::uint64_t{1} << length % 64;
    tokens_ -= length;
    if (next_ == count_) {
      all_.erase(entry);
    } else {
      all_.splice(all_.end(), all_, entry);
      admit(entry);
    }
    return number;
  }

 private:
  struct Queue {
    std::list<Entry>::iterator first;
    std::list<Entry>::iterator last;
    int size = 0;
  };

  void admit(std::list<Entry>::iterator entry) {
    const Index length = length_of_(next_);
    *entry = {next_++, length};
    if (length >= std::ssize(queues_)) {
      queues_.resize(length + 1);
      occupied_.resize(length / 64 + 1);
    }
    Queue& queue = queues_[length];
    (queue.size++ == 0 ? queue.first : queue.last->next_as_long) = entry;
    queue.last = entry;
    occupied_[length / 64] |= std::uint64_t{1} << length % 64;
    tokens_ += length;
  }

  Index longest_within(Index room) const {
    room = std::min(room, std::ssize(queues_) - 1);
    for (; room >= 0; room -= room % 64 + 1) {
      const std::uint64_t within = occupied_[room / 64] << (63 - room % 64);
      if (within != 0) return room - std::countl_zero(within);
    }
    return -1;
  }

  Index count_;
  const std::function<Index(Index)>& length_of_;
  Index next_ = 0;
  Index tokens_ = 0;
  std::list<Entry> all_;
  std::vector<Queue> queues_;            ///< By length.
  std::vector<std::uint64_t> occupied_;  ///< A bit for each of them.
};

/// The length that leaves the least room, alone or with the best one after it; or else -1.
Index first_of_best_pair(const WaitingExamples& waiting, Index room) {
  Index best = waiting.best_for(room);
  if (best < 0) return best;
  Index least = room - best;
  int tries = 32;
  for (const WaitingExamples::Entry& entry : waiting.in_order()) {
    if (least == 0 || tries-- == 0) break;
    const Index other = waiting.best_for(room - entry.length, entry.length);
    if (other < 0) continue;
    if (const Index left = room - entry.length - other; left < least) {
      best = entry.length;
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
  while (!waiting.in_order().empty()) {
    Index room = capacity;
    for (Index length = waiting.in_order().front().length; length >= 0;) {
      packing.examples.push_back(waiting.take(length));
      room -= length;
      if (waiting.in_order().empty()) break;
      length = waiting.in_order().front().length;
      if (room - length < waiting.mean_length()) length = first_of_best_pair(waiting, room);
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
