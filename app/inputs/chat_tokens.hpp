#pragma once

#include <optional>

#include "app/inputs/model_source.hpp"
#include "io/data/data_reader.hpp"

namespace lockstep {

/// What a run teaches besides its text: a template, the token that ends answers, and special tokens
/// that the model has not met.
struct ChatTokens {
  EncoderSettings encoding;  ///< With the template that prompts as the rows did.
  bool has_chats = false;
  std::optional<Token> end = {};  ///< Of answers, or else of texts.
  /// The model's own end token, if it must follow each chat for transformers to stop: the template
  /// ends answers with none, or with one that an adapter has no way to declare.
  std::optional<Token> closing = {};
  std::vector<Token> unfamiliar = {};  ///< Sought only for LoRA.

  /// `reader` has read `data`, and nothing else.
  static ChatTokens find(const Recipe& recipe, const ModelFolder& source, const DataReader& reader,
                         const Dataset& data);
};

/// A fixed few, spread over the data.
std::vector<Example> sample_of(const Dataset& data);

/// None if the model has no tokenizer that can be read, which data of ids does not need.
std::optional<TextEncoder> encoder_if_any(const Path& model_folder,
                                          const EncoderSettings& encoding);

/// The special token with which the encoder's template ends an answer.
std::optional<Token> end_of_answers(const TextEncoder& encoder);

}  // namespace lockstep
