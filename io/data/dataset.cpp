#include "io/data/dataset.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "io/data/labels.hpp"
#include "io/data/packing.hpp"

namespace lockstep {

Dataset::Dataset(std::vector<std::shared_ptr<const ExampleSource>> sources) {
  Index records = 0;
  for (auto& source : sources) {
    counts_.add(source->summary.counts);
    feedback_.add(source->summary.feedback);
    fingerprint_ =
        source->summary.fingerprint + (parts_.empty() ? 0 : hash_with(fingerprint_, "and"));
    parts_.push_back({std::move(source), examples_, records});
    examples_ += parts_.back().source->size();
    records += parts_.back().source->records();
  }
  add_section({.path = {}, .examples = examples_});
}

// The weights are in the recipe and not in the fingerprint, so that a run can go on under others.
Dataset Dataset::mixed(const std::vector<Dataset>& sources, const std::vector<Path>& names,
                       std::span<const Index> weights) {
  std::vector<std::shared_ptr<const ExampleSource>> all;
  for (const Dataset& source : sources) {
    for (const Part& part : source.parts_) all.push_back(part.source);
  }
  Dataset data(std::move(all));
  data.sections_.clear();
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const Dataset& source = sources[i];
    data.add_section({.path = names[i], .examples = source.examples_, .counts = source.counts_});
    data.fingerprint_ = hash_with(data.fingerprint_, std::to_string(source.examples_) + " mixed");
  }
  data.mixture_ = std::make_shared<Mixture>(weights);
  return data;
}

void Dataset::add_section(Section section) {
  section.first_example =
      sections_.empty() ? 0 : sections_.back().first_example + sections_.back().examples;
  section.first_row = sections_.empty() ? 0 : rows();
  section.rows = section.packing ? std::ssize(section.packing->row_starts) - 1 : section.examples;
  sections_.push_back(std::move(section));
}

void Dataset::set_labels(const std::vector<std::string>& names,
                         const std::vector<std::string>& declared, bool allows_none) {
  for (Part& part : parts_) {
    for (const SeenLabel& label : part.source->summary.labels) {
      const bool is_none = allows_none && label.name == "-1" && !find_class(label.name, names);
      part.classes.push_back(is_none ? no_target : class_of(label, names, declared));
    }
  }
  for (const std::string& name : names) fingerprint_ = hash_with(fingerprint_, name);
  for (const std::string& name : declared) fingerprint_ = hash_with(fingerprint_, name);
}

Dataset Dataset::take_out(std::vector<Index> numbers, const std::string& choice) {
  Dataset other = *this;
  other.counts_ = {};
  other.sections_.clear();
  other.mixture_.reset();
  auto next = numbers.begin();
  for (Section& kept : std::exchange(sections_, {})) {
    Section taken{kept.path};
    for (; next != numbers.end() && *next < kept.first_example + kept.examples; ++next) {
      const auto [part, own] = locate(*next);
      const ExampleFacts facts = part->source->facts(own);
      other.counts_.add(facts);
      counts_.add(facts, -1);
      if (kept.counts) kept.counts->add(facts, -1);
      ++taken.examples;
    }
    kept.examples -= taken.examples;
    add_section(std::move(kept));
    other.add_section(std::move(taken));
  }
  other.is_held_part_ = true;
  other.examples_ = std::ssize(numbers);
  examples_ -= other.examples_;
  other.held_ = held_ = std::make_shared<std::vector<Index>>(std::move(numbers));
  other.fingerprint_ = hash_with(fingerprint_, choice);
  fingerprint_ = hash_with(fingerprint_, "all but " + choice);
  other.find_first_without_target();
  find_first_without_target();
  return other;
}

void Dataset::divide_by_file() {
  if (sections_.size() > 1 || examples_ == 0) return;
  sections_.clear();
  for (const FileRange& file : files()) {
    add_section({.path = absolute(file.path), .examples = file.end - file.first});
  }
}

void Dataset::find_first_without_target() {
  // A search of a token file could read all of it, so the first of both sides stands for this one.
  const bool is_slow =
      std::ranges::any_of(parts_, [](const Part& part) { return part.source->is_mapped(); });
  if (counts_.rows_without_target == 0 || (is_slow && !is_held_part_)) return;
  for (Index number = 0; number < examples_; ++number) {
    const auto [part, own] = locate(number);
    const ExampleFacts facts = part->source->facts(own);
    if (facts.targets > 0 || facts.is_prompt) continue;
    counts_.first_without_target = part->source->origin(own);
    return;
  }
}

void Dataset::pack(Index capacity) {
  if (counts_.tokens == examples_ * capacity) return;
  for (Section& section : std::exchange(sections_, {})) {
    const auto length_of = [&](Index number) {
      const auto [part, own] = locate(section.first_example + number);
      return part->source->length(own);
    };
    if (!section.counts || section.counts->tokens != section.examples * capacity) {
      section.packing =
          std::make_shared<Packing>(Packing::of(section.examples, length_of, capacity));
    }
    add_section(std::move(section));
  }
  fingerprint_ = hash_with(fingerprint_, "packed");
}

// Data in memory has its order listed at any size, as it had before there were token files.
bool Dataset::lists_order() const {
  constexpr Index most_listed = Index{1} << 21;
  if (mixture_) return false;
  return rows() <= most_listed ||
         std::ranges::none_of(parts_, [](const Part& part) { return part.source->is_mapped(); });
}

DataOrder Dataset::order(Index global_batch, bool shuffle, std::uint64_t seed) const {
  if (!mixture_) return {rows(), global_batch, shuffle, seed, lists_order()};
  std::vector<Index> source_rows(sections_.size());
  std::ranges::transform(sections_, source_rows.begin(), &Section::rows);
  return {mixture_, source_rows, global_batch, shuffle, seed};
}

Index Dataset::bytes() const {
  Index numbers = (lists_order() ? rows() : 0) + (is_held_part_ ? examples_ : 0);
  for (const Section& section : sections_) {
    if (section.packing) numbers += section.examples + 2 * section.rows;
  }
  Index total = numbers * Index{sizeof(Index)} + (mixture_ ? mixture_->bytes() : 0);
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

Index Dataset::mapped_tokens() const {
  Index tokens = 0;
  for (const Part& part : parts_) {
    if (part.source->is_mapped()) tokens += part.source->summary.counts.tokens;
  }
  return tokens;
}

std::vector<Dataset::FileRange> Dataset::files() const {
  std::vector<FileRange> ranges;
  for (const Part& part : parts_) {
    const std::vector<SourceFile>& own = part.source->files;
    for (std::size_t i = 0; i < own.size(); ++i) {
      const Index next = i + 1 < own.size() ? own[i + 1].first_example : part.source->size();
      const Index first = own_examples_before(part.first + own[i].first_example);
      const Index end = own_examples_before(part.first + next);
      if (first < end) ranges.push_back({own[i].path, first, end, part.source->is_mapped()});
    }
  }
  return ranges;
}

Index Dataset::own_examples_before(Index number) const {
  const Index held = held_ ? std::ranges::lower_bound(*held_, number) - held_->begin() : 0;
  return is_held_part_ ? held : number - held;
}

std::vector<Index> Dataset::held_out_records() const {
  std::vector<Index> records;
  for (Index number = 0; is_held_part_ && number < examples_; ++number) {
    const Index record = record_of(number);
    if (records.empty() || records.back() != record) records.push_back(record);
  }
  return records;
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
  if (!part->classes.empty() && found.label != no_target) found.label = part->classes[found.label];
  return found;
}

std::vector<Example> Dataset::sequences(Index number) const {
  std::vector<Example> all;
  all.push_back(example(number));
  const auto [part, own] = locate(number);
  if (std::optional<Example> rejected = part->source->rejected(own))
    all.push_back(std::move(rejected).value());
  return all;
}

std::optional<Remarks> Dataset::remarks(Index number) const {
  const auto [part, own] = locate(number);
  return part->source->remarks(own);
}

bool Dataset::is_prompt(Index number) const {
  const auto [part, own] = locate(number);
  return counts_.prompts > 0 && part->source->facts(own).is_prompt;
}

ExampleFacts Dataset::facts(Index number) const {
  const auto [part, own] = locate(number);
  return part->source->facts(own);
}

std::string Dataset::origin(Index number) const {
  const auto [part, own] = locate(number);
  return part->source->origin(own);
}

bool Dataset::continues_text(Index number) const {
  const auto [part, own] = locate(number);
  return part->source->facts(own).continues_text;
}

Index Dataset::record_of(Index number) const {
  const auto [part, own] = locate(number);
  return part->first_record + part->source->record_of(own);
}

std::size_t Dataset::section_of(Index row) const {
  return std::ranges::upper_bound(sections_, row, {}, &Section::first_row) - sections_.begin() - 1;
}

std::vector<Index> Dataset::examples_of(Index row) const {
  const Section& section = sections_[section_of(row)];
  row -= section.first_row;
  if (!section.packing) return {section.first_example + row};
  const Packing& packing = *section.packing;
  std::vector<Index> numbers(packing.examples.begin() + packing.row_starts[row],
                             packing.examples.begin() + packing.row_starts[row + 1]);
  for (Index& number : numbers) number += section.first_example;
  return numbers;
}

Index Dataset::examples_in(std::span<const Index> rows) const {
  Index count = 0;
  for (const Index row : rows) count += std::ssize(examples_of(row));
  return count;
}

}  // namespace lockstep
