#include "io/dataset.hpp"

#include <xxhash.h>

#include <algorithm>

namespace lockstep {

void Dataset::add(const Example& example, const std::string& origin) {
  const Index length = std::min<Index>(std::ssize(example.ids), max_length_);
  ids_.insert(ids_.end(), example.ids.begin(), example.ids.begin() + length);
  labels_.insert(labels_.end(), example.labels.begin(), example.labels.begin() + length);
  starts_.push_back(std::ssize(ids_));

  const Index targets = targets_in(rows() - 1);
  counts_.tokens += length;
  counts_.targets += targets;
  counts_.longest_row = std::max(counts_.longest_row, length);
  if (length < std::ssize(example.ids)) ++counts_.cut_rows;
  if (targets == 0 && counts_.rows_without_target++ == 0) counts_.first_without_target = origin;
}

Index Dataset::targets_in(Index row) const {
  const Index end = starts_[row + 1];
  const Index second = std::min(starts_[row] + 1, end);  // Nothing predicts the first token.
  return end - second - std::count(labels_.begin() + second, labels_.begin() + end, no_target);
}

std::uint64_t Dataset::fingerprint() const {
  std::uint64_t hash = XXH64(starts_.data(), starts_.size() * sizeof(Index), 0);
  hash = XXH64(ids_.data(), ids_.size() * sizeof(Token), hash);
  return XXH64(labels_.data(), labels_.size() * sizeof(Token), hash);
}

std::vector<MicroBatch> Dataset::micro_batches(std::span<const Index> rows,
                                               Index group_size) const {
  std::vector<MicroBatch> batches;
  for (Index first = 0; first < std::ssize(rows); first += group_size) {
    MicroBatch batch;
    for (const Index row : rows.subspan(first, std::min(group_size, std::ssize(rows) - first))) {
      if (targets_in(row) == 0) continue;
      batch.add_row(&ids_[starts_[row]], &labels_[starts_[row]], starts_[row + 1] - starts_[row]);
    }
    if (batch.targets() > 0) batches.push_back(std::move(batch));
  }
  return batches;
}

BatchSize Dataset::largest_batch(Index group_size) const {
  const Index most_rows = std::min(group_size, rows());
  return {most_rows, most_rows * counts_.longest_row};
}

}  // namespace lockstep
