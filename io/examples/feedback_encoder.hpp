#pragma once

#include "io/examples/record_encoder.hpp"
#include "io/records/feedback_content.hpp"

namespace lockstep {

/// Turns the records of the tasks after fine-tuning into rows that fit the length limits, or else
/// gives the reason for leaving them out.
class FeedbackEncoder {
 public:
  explicit FeedbackEncoder(const RecordEncoder& records)
      : records_(records), rules_(records.rules()) {}

  void encode(FeedbackContent content, EncodedRecord& encoded) const;
  /// A row with no targets, which leaves room for an answer.
  void encode_prompt(RecordContent asked, EncodedRecord& encoded) const;
  /// The prompt of judged answers, with the chosen or desirable one as its reference.
  Prompt prompt(FeedbackContent content) const;
  Prompt prompt(PromptContent content) const;

  /// What a reward model gets, before any cutting. Its targets mark the answer.
  Example to_score(RecordContent answer, bool refuses_lost_fields = true) const;

 private:
  Example asking(RecordContent asked) const;
  Example to_learn(RecordContent answer, std::size_t prompt_size) const;
  Example chat_to_learn(RecordChat conversation, std::size_t prompt_turns) const;
  void fit_answers(EncodedRecord& encoded) const;
  void fit_scored(EncodedRecord& encoded) const;

  const RecordEncoder& records_;
  const ExampleRules& rules_;
};

}  // namespace lockstep
