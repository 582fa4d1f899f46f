#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/tokenizer/piece.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep::tokenizing {

/// The stage of a tokenizer that turns one word into tokens, in n log n time or better.
class WordModel {
 public:
  explicit WordModel(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {}
  virtual ~WordModel() = default;

  virtual void encode(const Piece& word, std::vector<Token>& ids) const = 0;
  /// Tokens that the model itself declares special.
  virtual std::vector<Token> control_tokens() const { return {}; }

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  Vocabulary vocabulary_;
};

using WordModelPointer = std::unique_ptr<const WordModel>;

// From the `model` object of a `tokenizer.json`.
WordModelPointer read_bpe(const nlohmann::json& model);
WordModelPointer read_wordpiece(const nlohmann::json& model);

struct Merge {
  Token left = -1;
  Token right = -1;
  std::int32_t rank = 0;
  Token result = -1;
};

/// Every pair of tokens that together spell a third, whose id is its rank. They are in no order.
std::vector<Merge> merges_by_id(const Vocabulary& vocabulary);
/// tiktoken's form of BPE: two tokens merge if the result is a token, the lowest id first.
WordModelPointer ranked_bpe(Vocabulary byte_level_vocabulary);

/// The contents of a `tokenizer.model`, run by the SentencePiece library.
WordModelPointer read_sentencepiece(const std::string& contents, Piece::Prefix prefix);

}  // namespace lockstep::tokenizing
