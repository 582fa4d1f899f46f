#include "io/examples/encoded_record.hpp"

namespace lockstep {

void LabelNumbers::number(EncodedRecord& record, std::vector<SeenLabel>& seen) {
  if (record.label.empty() || record.examples.empty()) return;
  const auto [entry, is_new] = numbers_.try_emplace(record.label, seen.size());
  if (is_new) seen.push_back({record.label, record.origin});
  for (Example& example : record.examples) example.label = entry->second;
}

}  // namespace lockstep
