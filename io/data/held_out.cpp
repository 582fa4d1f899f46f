#include "io/data/held_out.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

#include "io/data/permutation.hpp"
#include "io/examples/wire.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

template <class Number>
std::uint64_t hash_of_numbers(const std::vector<Number>& numbers) {
  return hash_with(
      0, {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)});
}

/// Calls `visit(number, hash)` for each example that the search covers. Judged answers count as
/// equal if their prompts are, since a model learns about a prompt from each of its answers.
template <class Visit>
void hash_searched_examples(const Dataset& data, const Visit& visit) {
  const bool searches_token_files = is_searched_whole(data);
  for (const Dataset::FileRange& file : data.files()) {
    if (file.is_mapped && !searches_token_files) continue;
    for (Index number = file.first; number < file.end; ++number) {
      try {
        const std::optional<Remarks> remarks = data.remarks(number);
        visit(number, remarks ? remarks->prompt_key : hash_of_numbers(data.example(number).ids));
      } catch (const InputError&) {
        continue;  // A bad row of a token file is refused by the step that takes it.
      }
    }
  }
}

/// The examples that must stay on one side of a split: whole records, joined wherever two of their
/// examples are equal. A record goes by the number of its first example.
class ExampleGroups {
 public:
  explicit ExampleGroups(const Dataset& data) : data_(data) {
    std::vector<std::pair<std::uint64_t, Index>> hashes;
    hash_searched_examples(
        data, [&](Index number, std::uint64_t hash) { hashes.emplace_back(hash, number); });
    std::ranges::sort(hashes);
    for (std::size_t at = 1; at < hashes.size(); ++at) {
      if (hashes[at].first == hashes[at - 1].first) join(hashes[at - 1].second, hashes[at].second);
    }
    for (const auto& [record, earlier] : earlier_) followers_[leader_of(record)].push_back(record);
  }

  /// The group whose first example this is, or else nothing. Each group is thus drawn once, and a
  /// large one is no more likely than a small one.
  std::vector<Index> led_by(Index number) const {
    std::vector<Index> group;
    if (!starts_record(number) || earlier_.contains(number)) return group;
    add_record(number, group);
    if (const auto found = followers_.find(number); found != followers_.end()) {
      for (const Index record : found->second) add_record(record, group);
    }
    return group;
  }

 private:
  bool starts_record(Index number) const {
    return number == 0 || data_.record_of(number - 1) != data_.record_of(number);
  }

  /// By bisection, since one text may have a million rows.
  Index start_of_record(Index number) const {
    if (starts_record(number)) return number;
    const Index record = data_.record_of(number);
    Index before = -1;
    while (number - before > 1) {
      const Index middle = std::midpoint(before, number);
      (data_.record_of(middle) < record ? before : number) = middle;
    }
    return number;
  }

  void add_record(Index number, std::vector<Index>& group) const {
    do {
      group.push_back(number++);
    } while (number < data_.examples() && !starts_record(number));
  }

  Index leader_of(Index record) {
    Index leader = record;
    while (earlier_.contains(leader)) leader = earlier_.at(leader);
    while (record != leader) record = std::exchange(earlier_.at(record), leader);
    return leader;
  }

  void join(Index example, Index equal) {
    const Index one = leader_of(start_of_record(example));
    const Index other = leader_of(start_of_record(equal));
    if (one != other) earlier_[std::max(one, other)] = std::min(one, other);
  }

  const Dataset& data_;
  std::unordered_map<Index, Index> earlier_;  ///< By record, an earlier one of its group.
  std::unordered_map<Index, std::vector<Index>> followers_;  ///< By a group's first record.
};

// Rounded up, as by train_test_split in the datasets library.
Index held_out_count(double fraction, Index examples) {
  return static_cast<Index>(std::ceil(fraction * static_cast<double>(examples) * (1 - 1e-14)));
}

Permutation order_of_holding_out(Index examples, std::uint64_t seed) {
  // No epoch has this number.
  return {examples, RandomStream(seed).branch(for_data_order).branch(UINT64_MAX)};
}

/// The choice of single examples, which is also that of groups if all of them are single.
std::vector<Index> choose_examples(Index examples, Index count, std::uint64_t seed) {
  const Permutation drawn = order_of_holding_out(examples, seed);
  std::vector<Index> numbers(count);
  for (Index at = 0; at < count; ++at) numbers[at] = drawn(at);
  std::ranges::sort(numbers);
  return numbers;
}

class GroupChoice {
 public:
  GroupChoice(const Dataset& data, double fraction, std::uint64_t seed)
      : data_(data), groups_(data), held_(data.sections().size()) {
    for (std::size_t source = 0; source < held_.size(); ++source) choose_in(source, fraction, seed);
    std::ranges::sort(numbers_);
  }

  const std::vector<Index>& numbers() const { return numbers_; }

 private:
  /// By source, since a repeat may lie in a later one.
  using Sizes = std::map<std::size_t, Index>;

  Sizes sizes_of(const std::vector<Index>& group) const {
    Sizes sizes;
    const std::vector<Dataset::Section>& sources = data_.sections();
    for (const Index number : group) {
      const auto next =
          std::ranges::upper_bound(sources, number, {}, &Dataset::Section::first_example);
      ++sizes[next - sources.begin() - 1];
    }
    return sizes;
  }

  bool leaves_some_of_each(const Sizes& sizes) const {
    return std::ranges::all_of(sizes, [&](const auto& size) {
      return held_[size.first] + size.second < data_.sections()[size.first].examples;
    });
  }

  void take(const std::vector<Index>& group, const Sizes& sizes) {
    numbers_.insert(numbers_.end(), group.begin(), group.end());
    for (const auto& [source, size] : sizes) held_[source] += size;
  }

  /// Takes each group that fits into the wanted count. The smallest of the others follows if it
  /// leads nearer to that count, or if none did fit.
  void choose_in(std::size_t source, double fraction, std::uint64_t seed) {
    const Dataset::Section& own = data_.sections()[source];
    const Index wanted = held_out_count(fraction, own.examples);
    const Permutation drawn = order_of_holding_out(own.examples, seed);
    std::vector<Index> smallest;
    int tries = 1000;  // Or else the search for a group that fits could go through a terabyte.
    for (Index at = 0; at < own.examples && held_[source] < wanted && tries > 0; ++at) {
      std::vector<Index> group = groups_.led_by(own.first_example + drawn(at));
      const Sizes sizes = sizes_of(group);
      if (group.empty() || !leaves_some_of_each(sizes)) continue;
      if (held_[source] + sizes.at(source) <= wanted) {
        take(group, sizes);
        continue;
      }
      --tries;
      if (smallest.empty() || group.size() < smallest.size()) smallest = std::move(group);
    }
    const Sizes sizes = sizes_of(smallest);
    if (smallest.empty() || !leaves_some_of_each(sizes)) return;
    if (held_[source] == 0 || sizes.at(source) <= 2 * (wanted - held_[source]))
      take(smallest, sizes);
  }

  const Dataset& data_;
  ExampleGroups groups_;
  std::vector<Index> held_;  ///< By source.
  std::vector<Index> numbers_;
};

}  // namespace

bool is_searched_whole(const Dataset& data) { return data.mapped_tokens() <= most_searched_tokens; }

Dataset hold_out(Dataset& data, double fraction, std::uint64_t seed, bool follows_first_release,
                 const ReadingRanks& ranks) {
  const Index examples = data.examples();
  const Index count = held_out_count(fraction, examples);
  if (count >= examples) {
    throw InputError(fmt::format("--eval-fraction: {} of {} examples leaves none to train on",
                                 fraction, examples));
  }
  std::vector<Index> numbers = choose_examples(examples, count, seed);
  std::string choice = fmt::format("{} by {}", count, seed);
  if (follows_first_release && !data.mixture()) return data.take_out(std::move(numbers), choice);

  std::vector<Index> grouped;
  wire::unpack(
      ranks.from_first([&] { return wire::pack(GroupChoice(data, fraction, seed).numbers()); }),
      grouped);
  if (grouped.empty() && data.remarks(0)) {
    throw InputError(fmt::format(
        "--eval-fraction: records that have the same prompt are held out together, and that would "
        "leave none of the {} to train on; give --eval-data",
        examples));
  }
  if (grouped.empty()) {
    throw InputError(fmt::format(
        "--eval-fraction: whole records are held out with their repeats, and that would leave none "
        "of the {} examples to train on; give --eval-data, or split the text into more records, "
        "as with --text-unit paragraph",
        examples));
  }
  if (grouped != numbers) choice += fmt::format(", in groups {}", hash_of_numbers(grouped));
  return data.take_out(std::move(grouped), choice);
}

Overlap Overlap::of(const Dataset& eval, const Dataset& train) {
  struct Equals {
    Index first;
    Index count;
  };
  std::unordered_map<std::uint64_t, Equals> unseen;
  hash_searched_examples(eval, [&](Index number, std::uint64_t hash) {
    ++unseen.try_emplace(hash, Equals{number, 0}).first->second.count;
  });
  Overlap overlap;
  if (unseen.empty()) return overlap;
  hash_searched_examples(train, [&](Index number, std::uint64_t hash) {
    const auto found = unseen.find(hash);
    if (found == unseen.end()) return;
    if (overlap.examples == 0 || found->second.first < overlap.first) {
      overlap.first = found->second.first;
      overlap.first_in_training = number;
    }
    overlap.examples += found->second.count;
    unseen.erase(found);
  });
  return overlap;
}

}  // namespace lockstep
