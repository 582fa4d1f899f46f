#pragma once

#include <deque>
#include <map>

#include "io/data/record_encoder.hpp"

namespace lockstep {

/// Examples in memory.
class HeldExamples : public ExampleSource {
 public:
  explicit HeldExamples(ExampleRules rules) : rules_(std::move(rules)) {}

  void add(EncodedRecord record, const RawRecord& raw);

  Index size() const override { return std::ssize(entries_); }
  Example example(Index number) const override;
  ExampleFacts facts(Index number) const override;
  std::string origin(Index number) const override;
  Index records() const override { return records_; }
  Index record_of(Index number) const override { return entries_[number].record; }
  Index bytes() const override;
  bool is_mapped() const override { return false; }

 private:
  struct Entry {
    Index start;
    Index line;
    Index record;
    std::int32_t length;
    std::int32_t targets;
    std::int32_t first_length;
    Token label;
    bool was_cut;
    bool prompt_was_cut;
  };

  ExampleRules rules_;
  Index records_ = 0;
  LabelNumbers label_numbers_;
  // A vector that grows would for a moment take half as much again as the data.
  std::deque<Token> ids_;
  std::deque<Token> labels_;
  std::deque<Entry> entries_;
  std::map<Index, std::shared_ptr<const RecordFile>> files_;  ///< By their first example.
};

}  // namespace lockstep
