#pragma once

#include <map>

#include "io/examples/example_source.hpp"

namespace lockstep {

/// What one record gives. An example to classify is cut already, since its tokenizer must do that,
/// and so is one that `is_fitted`.
struct EncodedRecord {
  std::vector<Example> examples = {};  ///< Several for some chats, and none if it is `left_out`.
  std::string label = {};
  bool was_cut = false;
  std::string origin = {};
  /// Why, such as `"label": false`. Records are counted by this text.
  std::string left_out = {};
  /// A special token that its text spells, if the user has not said what such spellings mean.
  std::string spelled_token = {};

  Feedback feedback = Feedback::none;  ///< A pair's examples are the chosen and the rejected one.
  bool is_prompt = false;
  bool prompt_was_cut = false;
  Remarks remarks = {};

  bool is_fitted() const { return is_prompt || feedback != Feedback::none; }
};

/// Numbers labels in the order in which they first appear.
class LabelNumbers {
 public:
  void number(EncodedRecord& record, std::vector<SeenLabel>& seen);

 private:
  std::map<std::string, Token> numbers_;
};

}  // namespace lockstep
