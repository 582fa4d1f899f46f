#pragma once

#include "io/examples/prepared_format.hpp"

namespace lockstep {

/// The examples of a prepared file as they are stored: whole. What is read is checked for damage.
class PreparedExamples {
 public:
  /// The `file` must outlive them.
  PreparedExamples(const MappedFile& file, const PreparedHeader& header);

  Index size() const { return starts_.size() - 1; }
  Index length(Index number) const;
  Example whole(Index number) const;
  /// Without its prompt's texts and its class.
  Example part(Index number, TokenSpan span) const;

  bool has_prompt_texts() const { return prompt_starts_.size() > 0; }
  std::vector<TokenSpan> prompt_texts(Index number) const;
  bool has_given_ids() const { return !has_tokenizer_ || is_given_.size() > 0; }
  Index records() const { return record_count_; }
  Index record_of(Index number) const;

 private:
  bool classifies_;
  Index class_count_;
  Index record_count_ = 0;
  bool has_labels_;
  bool has_tokenizer_;
  MappedArray starts_;
  MappedArray ids_;
  MappedArray targets_;
  MappedArray classes_;
  MappedArray first_lengths_;
  MappedArray prompt_starts_;
  MappedArray prompt_texts_;
  MappedArray records_;
  MappedArray is_given_;
};

}  // namespace lockstep
