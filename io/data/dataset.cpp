#include "io/data/dataset.hpp"

#include <algorithm>
#include <set>

#include "io/data/labels.hpp"
#include "io/data/packing.hpp"
#include "io/data/permutation.hpp"
#include "model/core/errors.hpp"

namespace lockstep {

Dataset::Dataset(std::vector<std::shared_ptr<const ExampleSource>> sources) {
  for (auto& source : sources) {
    counts_.add(source->summary.counts);
    fingerprint_ =
        source->summary.fingerprint + (parts_.empty() ? 0 : hash_with(fingerprint_, "and"));
    parts_.push_back({std::move(source), examples_});
    examples_ += parts_.back().source->size();
  }
}

void Dataset::set_labels(const std::vector<std::string>& names) {
  for (Part& part : parts_) {
    for (const SeenLabel& label : part.source->summary.labels) {
      part.classes.push_back(class_of(label, names));
    }
  }
  for (const std::string& name : names) fingerprint_ = hash_with(fingerprint_, name);
}

Dataset Dataset::hold_out(Index count, std::uint64_t seed) {
  // No epoch has this number.
  const Permutation drawn(examples_, RandomStream(seed).branch(for_data_order).branch(UINT64_MAX));
  std::vector<Index> numbers(count);
  for (Index at = 0; at < count; ++at) numbers[at] = drawn(at);
  std::ranges::sort(numbers);

  Dataset other = *this;
  other.counts_ = {};
  for (const Index number : numbers) {
    const auto [part, own] = locate(number);
    const ExampleFacts facts = part->source->facts(own);
    other.counts_.add(facts);
    counts_.add(facts, -1);
  }
  other.held_ = held_ = std::make_shared<std::vector<Index>>(std::move(numbers));
  other.is_held_part_ = true;
  other.examples_ = count;
  examples_ -= count;
  const std::string split = std::to_string(count) + " by " + std::to_string(seed);
  other.fingerprint_ = hash_with(fingerprint_, split);
  fingerprint_ = hash_with(fingerprint_, "all but " + split);
  other.find_first_without_target();
  find_first_without_target();
  return other;
}

void Dataset::find_first_without_target() {
  // A search of a token file could read all of it, so the first of both sides stands for this one.
  const bool is_slow =
      std::ranges::any_of(parts_, [](const Part& part) { return part.source->is_mapped(); });
  if (counts_.rows_without_target == 0 || (is_slow && !is_held_part_)) return;
  for (Index number = 0; number < examples_; ++number) {
    const auto [part, own] = locate(number);
    if (part->source->facts(own).targets > 0) continue;
    counts_.first_without_target = part->source->origin(own);
    return;
  }
}

void Dataset::pack(Index capacity) {
  if (counts_.tokens == examples_ * capacity) return;
  const auto length_of = [&](Index number) {
    const auto [part, own] = locate(number);
    return part->source->length(own);
  };
  packing_ = std::make_shared<Packing>(Packing::of(examples_, length_of, capacity));
  fingerprint_ = hash_with(fingerprint_, "packed");
}

Index Dataset::rows() const { return packing_ ? std::ssize(packing_->row_starts) - 1 : examples_; }

// Data in memory has its order listed at any size, as it had before there were token files.
bool Dataset::lists_order() const {
  constexpr Index most_listed = Index{1} << 21;
  return rows() <= most_listed ||
         std::ranges::none_of(parts_, [](const Part& part) { return part.source->is_mapped(); });
}

Index Dataset::bytes() const {
  const Index numbers = (lists_order() ? rows() : 0) + std::ssize(held_out()) +
                        (packing_ ? examples_ + 2 * rows() : 0);
  Index total = numbers * Index{sizeof(Index)};
  for (const Part& part : parts_) total += is_held_part_ ? 0 : part.source->bytes();
  return total;
}

std::vector<SeenLabel> Dataset::seen_labels() const {
  std::vector<SeenLabel> all;
  for (const Part& part : parts_) {
    const std::vector<SeenLabel>& own = part.source->summary.labels;
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::vector<std::string> Dataset::notes() const {
  std::vector<std::string> all;
  if (is_held_part_) return all;
  for (const Part& part : parts_) {
    const std::vector<std::string>& own = part.source->summary.notes;
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::vector<WatchedFile> Dataset::token_files() const {
  std::vector<WatchedFile> all;
  for (const Part& part : parts_) {
    all.insert(all.end(), part.source->token_files.begin(), part.source->token_files.end());
  }
  return all;
}

void Dataset::require_unchanged_files(std::span<const Index> rows) const {
  std::set<const Part*> used;
  for (const Index row : rows) {
    for (const Index number : examples_of(row)) used.insert(locate(number).first);
  }
  for (const Part* part : used) {
    for (const WatchedFile& file : part->source->token_files) file.require_unchanged();
  }
}

std::span<const Index> Dataset::held_out() const {
  return is_held_part_ ? std::span(*held_) : std::span<const Index>();
}

std::pair<const Dataset::Part*, Index> Dataset::locate(Index number) const {
  if (is_held_part_) {
    number = (*held_)[number];
  } else if (held_) {
    // A held-out example precedes this one if at most `number` others precede it.
    const auto precedes = [&](const Index& held) {
      return held - (&held - held_->data()) <= number;
    };
    number += std::partition_point(held_->begin(), held_->end(), precedes) - held_->begin();
  }
  const Part& part = *std::prev(std::ranges::upper_bound(parts_, number, {}, &Part::first));
  return {&part, number - part.first};
}

Example Dataset::example(Index number) const {
  const auto [part, own] = locate(number);
  Example found = part->source->example(own);
  if (!part->classes.empty()) found.label = part->classes[found.label];
  return found;
}

std::string Dataset::origin(Index number) const {
  const auto [part, own] = locate(number);
  return part->source->origin(own);
}

std::vector<Index> Dataset::examples_of(Index row) const {
  if (!packing_) return {row};
  const auto all = packing_->examples.begin();
  return {all + packing_->row_starts[row], all + packing_->row_starts[row + 1]};
}

Index Dataset::examples_in(std::span<const Index> rows) const {
  Index count = 0;
  for (const Index row : rows) count += std::ssize(examples_of(row));
  return count;
}

std::vector<MicroBatch> Dataset::micro_batches(std::span<const Index> rows,
                                               Index group_size) const {
  const auto add = [&](Index number, MicroBatch& batch) {
    auto [ids, labels, first_length, label, prompt_texts] = example(number);
    if (ids.empty()) return;
    if (closing_ && std::ssize(ids) < closing_->second && ids.back() != closing_->first &&
        labels.front() == no_target && labels.back() != no_target) {
      ids.push_back(closing_->first);
      labels.push_back(closing_->first);
    }
    if (label != no_target) {
      batch.add_labelled_row(ids.data(), std::ssize(ids), first_length, label, number);
    } else if (std::count(labels.begin() + 1, labels.end(), no_target) + 1 < std::ssize(labels)) {
      batch.add_row(ids.data(), labels.data(), std::ssize(ids), number);
    }
  };
  std::vector<MicroBatch> batches;
  try {
    for (Index first = 0; first < std::ssize(rows); first += group_size) {
      MicroBatch batch;
      for (const Index row : rows.subspan(first, std::min(group_size, std::ssize(rows) - first))) {
        for (const Index number : examples_of(row)) add(number, batch);
      }
      if (batch.targets() > 0) batches.push_back(std::move(batch));
    }
  } catch (const InputError&) {
    require_unchanged_files(rows);  // The better explanation.
    throw;
  }
  require_unchanged_files(rows);
  return batches;
}

BatchSize Dataset::largest_batch(Index group_size) const {
  const Index most_rows = std::min(group_size, rows());
  const Index added = closing_ ? 1 : 0;
  const Index longest =
      closing_ ? std::min(counts_.longest_row + 1, closing_->second) : counts_.longest_row;
  if (!packing_) return {most_rows, most_rows * longest, longest};
  return {most_rows * packing_->most_examples,
          most_rows * (packing_->most_tokens + added * packing_->most_examples), longest};
}

}  // namespace lockstep
