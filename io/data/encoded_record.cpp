#include "io/data/encoded_record.hpp"

#include <array>

namespace lockstep {
namespace {

using RecordSizes = std::array<Index, 6>;

template <class Values>
void append_values(const Values& values, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]);
}

template <class Values>
void take_values(std::string_view& bytes, Values& values) {
  bytes.remove_prefix(
      bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof values[0]));
}

}  // namespace

std::string EncodedRecord::joined(const std::vector<EncodedRecord>& records) {
  std::size_t size = 0;
  for (const auto& [example, label, was_cut, origin] : records) {
    size += sizeof(RecordSizes) + (example.ids.size() + example.labels.size()) * sizeof(Token) +
            label.size() + origin.size();
  }
  std::string bytes;
  bytes.reserve(size);  // Growing would take up to three times as much.
  for (const auto& [example, label, was_cut, origin] : records) {
    append_values(
        RecordSizes{std::ssize(example.ids), std::ssize(example.labels), std::ssize(label),
                    std::ssize(origin), example.first_length, was_cut ? 1 : 0},
        bytes);
    append_values(example.ids, bytes);
    append_values(example.labels, bytes);
    bytes.append(label).append(origin);
  }
  return bytes;
}

EncodedRecord EncodedRecord::take_from(std::string_view& bytes) {
  RecordSizes numbers{};
  take_values(bytes, numbers);
  const auto [ids, labels, label_bytes, origin_bytes, first_length, is_cut] = numbers;
  EncodedRecord record{{std::vector<Token>(ids), std::vector<Token>(labels), first_length},
                       std::string(label_bytes, 0),
                       is_cut == 1,
                       std::string(origin_bytes, 0)};
  take_values(bytes, record.example.ids);
  take_values(bytes, record.example.labels);
  take_values(bytes, record.label);
  take_values(bytes, record.origin);
  return record;
}

void LabelNumbers::number(EncodedRecord& record, std::vector<SeenLabel>& seen) {
  if (record.label.empty()) return;
  const auto [entry, is_new] = numbers_.try_emplace(record.label, seen.size());
  if (is_new) seen.push_back({record.label, record.origin});
  record.example.label = entry->second;
}

}  // namespace lockstep
