#pragma once

#include <vector>

#include "io/chat/example.hpp"

namespace lockstep {

/// What cutting leaves of an example.
struct ExampleFacts {
  Index length = 0;
  Index targets = 0;
  bool was_cut = false;
  bool prompt_was_cut = false;
  bool continues_text = false;  ///< It starts with the last token of the example before it.
  bool is_prompt = false;       ///< It has no targets, since its answers are sampled.
  Index shorter_row = 0;        ///< Of a pair, whose `length` is that of both rows.
};

/// The tokens before its first target.
Index prompt_length(const Example& example);
Index count_targets(const Example& example);

/// What a recipe and its model ask of every example.
struct ExampleRules {
  Index vocabulary = 0;
  Index max_length = 0;
  Index max_prompt_length = 0;  ///< 0 is no limit.
  bool classifies = false;
  std::vector<Token> forbidden_targets = {};  ///< Sorted.
  bool cuts_both = false;  ///< The prompt and the response in which `max_length` falls both shrink.
  bool follows_first_release = false;
  Task task = Task::language_model;  ///< It matters only for the tasks after fine-tuning.
  bool has_encoder = false;          ///< Which scores a prompt and its answer as a pair of texts.
  bool accepts_prompts = false;      ///< Records with no answer, beside those for a language model.

  /// Whether a record is a pair, a judged answer or a prompt, which no token file can hold.
  bool reads_feedback() const { return is_post_training(task) && task != Task::distill; }

  /// Shortens the prompt as the limits ask, and then keeps the start of the whole. The length that
  /// is left does not depend on `cuts_both`.
  ExampleFacts cut(Example& example) const;
  /// Fits what precedes the first target into `max_prompt_length`, and tells whether it was longer.
  bool shorten_prompt(Example& example) const;
  /// Makes a row for a reward model of one whose targets mark the answer. The prompt's texts shrink
  /// first and then the answer, so the tokens around them stay.
  void fit_to_score(Example& example) const;
  /// Refuses ids and labels that the model cannot take.
  void check(const Example& example) const;
};

}  // namespace lockstep
