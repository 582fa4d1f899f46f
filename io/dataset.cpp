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

Example Dataset::example(Index row) const {
  const Index begin = starts_[row];
  const Index end = starts_[row + 1];
  return {{ids_.begin() + begin, ids_.begin() + end},
          {labels_.begin() + begin, labels_.begin() + end}};
}

std::uint64_t Dataset::fingerprint() const {
  std::uint64_t hash = 0;
  for (Index row = 0; row < rows(); ++row) {
    const auto [ids, labels, first_length] = example(row);
    hash = XXH64(ids.data(), ids.size() * sizeof(Token), hash);
    hash = XXH64(labels.data(), labels.size() * sizeof(Token), hash);
  }
  return hash;
}

Index Dataset::bytes() const {
  const Index contents = 2 * counts_.tokens * Index{sizeof(Token)} + rows() * Index{sizeof(Index)};
  return contents + contents / 16;  // For the deques' maps and the allocator's headers.
}

std::vector<MicroBatch> Dataset::micro_batches(std::span<const Index> rows,
                                               Index group_size) const {
  std::vector<MicroBatch> batches;
  for (Index first = 0; first < std::ssize(rows); first += group_size) {
    MicroBatch batch;
    for (const Index row : rows.subspan(first, std::min(group_size, std::ssize(rows) - first))) {
      if (targets_in(row) == 0) continue;
      const auto [ids, labels, first_length] = example(row);
      batch.add_row(ids.data(), labels.data(), std::ssize(ids), row);
    }
    if (batch.targets() > 0) batches.push_back(std::move(batch));
  }
  return batches;
}

BatchSize Dataset::largest_batch(Index group_size) const {
  const Index most_rows = std::min(group_size, rows());
  return {most_rows, most_rows * counts_.longest_row, counts_.longest_row};
}

}  // namespace lockstep
