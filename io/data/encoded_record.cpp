#include "io/data/encoded_record.hpp"

#include "io/data/wire.hpp"

namespace lockstep {

// The bindings stop the build if a struct gains a member that would not travel.
void each_member(Example& example, auto& visit) {
  auto& [ids, labels, first_length, label, prompt_texts] = example;
  visit(ids, labels, first_length, label, prompt_texts);
}

void each_member(EncodedRecord& record, auto& visit) {
  auto& [examples, label, was_cut, origin, left_out, spelled_token] = record;
  visit(examples, label, was_cut, origin, left_out, spelled_token);
}

std::string EncodedRecord::joined(const std::vector<EncodedRecord>& records) {
  return wire::pack(records);
}

std::vector<EncodedRecord> EncodedRecord::split(std::string_view bytes) {
  return wire::Reader(bytes).next<std::vector<EncodedRecord>>();
}

void LabelNumbers::number(EncodedRecord& record, std::vector<SeenLabel>& seen) {
  if (record.label.empty() || record.examples.empty()) return;
  const auto [entry, is_new] = numbers_.try_emplace(record.label, seen.size());
  if (is_new) seen.push_back({record.label, record.origin});
  for (Example& example : record.examples) example.label = entry->second;
}

}  // namespace lockstep
