#include "io/data/held_examples.hpp"

namespace lockstep {

void HeldExamples::add(EncodedRecord record, const RawRecord& raw) {
  label_numbers_.number(record, summary.labels);
  if (files.empty() || files.back().path != raw.file->path)
    files.push_back({raw.file->path, size()});
  if (record.examples.empty()) ++summary.counts.left_out[record.left_out];
  for (Example& kept : record.examples) {
    const ExampleFacts left = summary.add(kept, rules_, record.was_cut, record.origin);
    if (files_.empty() || files_.rbegin()->second != raw.file) files_[size()] = raw.file;
    entries_.push_back(
        {std::ssize(ids_), raw.number, records_, static_cast<std::int32_t>(left.length),
         static_cast<std::int32_t>(left.targets), static_cast<std::int32_t>(kept.first_length),
         kept.label, left.was_cut, left.prompt_was_cut});
    ids_.insert(ids_.end(), kept.ids.begin(), kept.ids.end());
    labels_.insert(labels_.end(), kept.labels.begin(), kept.labels.end());
  }
  ++records_;
}

Example HeldExamples::example(Index number) const {
  const Entry& entry = entries_[number];
  const auto part_of = [&](const std::deque<Token>& all) {
    return std::vector<Token>(all.begin() + entry.start, all.begin() + entry.start + entry.length);
  };
  return {part_of(ids_), rules_.classifies ? std::vector<Token>() : part_of(labels_),
          entry.first_length, entry.label};
}

ExampleFacts HeldExamples::facts(Index number) const {
  const Entry& entry = entries_[number];
  return {entry.length, entry.targets, entry.was_cut, entry.prompt_was_cut};
}

std::string HeldExamples::origin(Index number) const {
  return std::prev(files_.upper_bound(number))->second->place(entries_[number].line);
}

Index HeldExamples::bytes() const {
  const Index contents = (std::ssize(ids_) + std::ssize(labels_)) * Index{sizeof(Token)} +
                         size() * Index{sizeof(Entry)};
  return contents + contents / 16;  // For the deques' maps and the allocator's headers.
}

}  // namespace lockstep
