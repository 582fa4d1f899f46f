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
};

/// What a recipe and its model ask of every example.
struct ExampleRules {
  Index vocabulary = 0;
  Index max_length = 0;
  Index max_prompt_length = 0;  ///< 0 is no limit.
  bool classifies = false;
  std::vector<Token> forbidden_targets = {};  ///< Sorted.
  bool cuts_both = false;  ///< The prompt and the response in which `max_length` falls both shrink.
  bool follows_first_release = false;

  /// Shortens the prompt as the limits ask, and then keeps the start of the whole. The length that
  /// is left does not depend on `cuts_both`.
  ExampleFacts cut(Example& example) const;
  /// Fits what precedes the first target into `max_prompt_length`, and tells whether it was longer.
  bool shorten_prompt(Example& example) const;
  /// Refuses ids and labels that the model cannot take.
  void check(const Example& example) const;
};

}  // namespace lockstep
