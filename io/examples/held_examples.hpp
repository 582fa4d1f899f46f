#pragma once

#include <deque>

#include "io/examples/reading_ranks.hpp"
#include "io/examples/record_encoder.hpp"

namespace lockstep {

/// Examples in memory that the ranks of a host share.
class HeldExamples : public ExampleSource {
 public:
  explicit HeldExamples(ExampleRules rules) : rules_(std::move(rules)) {}

  /// On the first rank.
  void add(EncodedRecord record, const RawRecord& raw);
  /// On all ranks, after which each has the first rank's examples and may read them.
  void finish(const ReadingRanks& ranks);

  Index size() const override { return size_; }
  Example example(Index number) const override;
  std::optional<Example> rejected(Index number) const override;
  std::optional<Remarks> remarks(Index number) const override;
  ExampleFacts facts(Index number) const override;
  std::string origin(Index number) const override;
  Index records() const override { return records_; }
  Index record_of(Index number) const override { return entry(number).record; }
  Index bytes() const override;
  bool is_mapped() const override { return false; }

 private:
  struct Entry {
    Index start;  ///< Of its ids among the tokens. Its labels follow them, and then any remarks.
    Index line;
    Index record;
    std::int32_t length;
    std::int32_t targets;
    std::int32_t first_length;
    Token label;
    bool was_cut;
    bool prompt_was_cut;
    bool continues_text;
    bool is_prompt;
  };

  void add_fitted(const EncodedRecord& record, Index line);
  void store(const Example& row, const ExampleFacts& facts, Index line);
  /// A pair has two entries.
  Index entries_of_example() const { return summary.feedback.kind == Feedback::pairs ? 2 : 1; }
  Entry entry(Index number, Index row = 0) const;
  const Token* tokens_at(const Entry& found) const;
  Example row_at(const Entry& found) const;

  ExampleRules rules_;
  Index size_ = 0;
  Index records_ = 0;
  std::vector<std::string> units_;  ///< For each of `files`, what its `line` counts.
  SharedBytes stored_;              ///< All entries, and then all tokens.

  // Until `finish`. One string that grows would for a moment take twice as much as the data.
  std::deque<std::string> entry_pieces_;
  std::deque<std::string> token_pieces_;
  Index tokens_ = 0;
  LabelNumbers label_numbers_;
};

}  // namespace lockstep
