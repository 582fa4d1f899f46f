#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/added_tokens.hpp"
#include "io/tokenizer/decoder.hpp"
#include "io/tokenizer/framing.hpp"
#include "io/tokenizer/normalizer.hpp"
#include "io/tokenizer/pre_tokenizer.hpp"
#include "io/tokenizer/word_model.hpp"

namespace lockstep {

/// The stages that a `tokenizer.json` describes. A component that is not implemented is refused by
/// name. Any number of threads may share the const methods.
class Tokenizer {
 public:
  /// With a `model`, the description's own is not read.
  explicit Tokenizer(const nlohmann::json& description, tokenizing::WordModelPointer model = {});

  /// Adds no tokens of its own. Spellings of added tokens become those tokens. A text that
  /// `continues` another is not given the space that starts a SentencePiece text.
  std::vector<Token> encode(std::string_view text, bool continues = false) const;

  /// Marks users' text, which must be UTF-8, so that `encode` takes the spellings of special tokens
  /// in it as ordinary text, wherever a template puts it.
  std::string as_plain_text(std::string_view text) const { return added_.marked(text); }

  /// Leaves out ids that no token has.
  std::string decode(std::span<const Token> ids, bool skips_special) const;

  std::optional<Token> id_of(std::string_view spelling) const;
  /// Empty for an id that no token has.
  std::string spelling_of(Token id) const;
  bool is_special(Token id) const;
  /// Whether it is special, and `as_plain_text` keeps its spelling from becoming the token.
  bool stays_text(Token id) const;
  bool is_parsed(Token id) const;
  bool is_added(std::string_view spelling) const { return added_.find(spelling) != nullptr; }

  /// Takes an entry like those of `added_tokens`. One with the same spelling keeps its id.
  void add_token(const nlohmann::json& token);
  /// Makes a token special. The options in the entry count only if it is not an added token yet.
  void make_special(nlohmann::json token);
  /// Makes a spelling a token wherever it stands, even in plain text. Unless it is an added token
  /// already it becomes special, and unless it has an id it gets the next one.
  void add_parsed(const std::string& spelling);

  /// One more than the highest id.
  Index size() const { return size_; }
  const tokenizing::Vocabulary& vocabulary() const { return model_->vocabulary(); }
  std::vector<tokenizing::AddedToken> added_tokens() const { return added_.all(); }

  const Framing& framing() const { return framing_; }
  void set_post_processor(const nlohmann::json& description) { framing_ = Framing(description); }

 private:
  tokenizing::WordModelPointer model_;
  tokenizing::Normalizer normalizer_;
  tokenizing::PreTokenizer pre_tokenizer_;
  tokenizing::Decoder decoder_;
  tokenizing::AddedTokens added_;
  Framing framing_;
  Index size_;
};

}  // namespace lockstep
