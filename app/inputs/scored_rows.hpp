#pragma once

#include <memory>
#include <span>

#include "io/examples/record_encoder.hpp"
#include "model/model.hpp"

namespace lockstep {

/// Makes the row that `--task reward` makes of a prompt and its answer, with a reward model's own
/// tokenizer and template. A row that is too long loses the end of its prompt's texts, and only
/// then that of its answer. Any number of threads may share one.
class ScoredRowEncoder {
 public:
  ScoredRowEncoder(const Path& reward_model_folder, const Model& reward_model, Index max_length);

  /// `prompt` is a text, turns, or ids of the reward model's vocabulary.
  Example encode(const OrderedJson& prompt, const std::string& answer) const;
  /// Takes the ids as given, and needs no tokenizer.
  Example encode_ids(std::span<const Token> prompt, std::span<const Token> answer) const;

 private:
  Example fitted(Example row) const;

  std::shared_ptr<const RecordEncoder> records_;
};

}  // namespace lockstep
