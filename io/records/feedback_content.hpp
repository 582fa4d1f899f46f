#pragma once

#include "io/records/record_content.hpp"

namespace lockstep {

/// What a record of judged answers says, before any tokenizer sees it.
struct FeedbackContent {
  Feedback feedback = Feedback::none;
  /// Each with its prompt: the chosen and the rejected one, or the only one. None if it is left
  /// out.
  std::vector<RecordContent> answers = {};
  /// What all of them start with, in the turns, tokens or bytes that they consist of.
  std::size_t prompt_size = 0;
  float value = 0;            ///< The margin, the verdict or the score.
  std::string left_out = {};  ///< Why.

  /// A record whose prompt is to be continued is never left out.
  static FeedbackContent read(const Fields& fields, const RecordShape& shape, Purpose purpose);
};

/// A prompt to sample answers to, and what the rewards get of its record.
// NOLINTNEXTLINE(bugprone-exception-escape): the null JSON that it starts with cannot throw
struct PromptContent {
  RecordContent asked;         ///< With no final answer.
  OrderedJson prompt = {};     ///< A text, turns or ids.
  OrderedJson reference = {};  ///< A text, or null.

  /// Fields beside a prompt are the rewards' business, unless the user has given them roles.
  static PromptContent read(const Fields& fields, const RecordShape& shape, bool has_roles);
};

}  // namespace lockstep
