#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/tokenizer/bpe.hpp"
#include "io/tokenizer/framing.hpp"
#include "io/tokenizer/regex.hpp"

namespace lockstep {

/// A byte-level BPE `tokenizer.json`. A component that it does not implement is refused by name.
class Tokenizer {
 public:
  explicit Tokenizer(const nlohmann::json& description);

  /// Adds no tokens of its own. Spellings of added tokens become those tokens.
  std::vector<Token> encode(std::string_view text, bool continues = false) const;
  std::string decode(std::span<const Token> ids, bool skips_special) const;
  bool is_special(Token id) const;

  /// Marks users' text, which must be UTF-8, so that `encode` takes the spellings of special tokens
  /// in it as ordinary text, wherever a template puts it.
  std::string as_plain_text(std::string_view text) const;

  std::optional<Token> id_of(const std::string& spelling) const;

  /// Takes an entry like those of `added_tokens`. One with the same spelling keeps its id.
  void add_token(const nlohmann::json& token);

  /// What the post-processor puts around a text.
  const Framing& framing() const { return framing_; }

 private:
  struct AddedToken {
    std::string spelling;
    Token id;
    bool special;
    bool after_normalising;
  };
  /// One step of cutting text into words.
  struct Splitter {
    bool adds_prefix_space;
    std::optional<Regex> pattern;
  };

  void read_normalizer(const nlohmann::json& normalizer);
  void read_pre_tokenizer(const nlohmann::json& step);

  template <class Accept>
  const AddedToken* added_token_at(std::string_view text, const Accept& accept) const;
  template <class EncodeRest>
  void cut_at_added_tokens(std::string_view text, bool normalised, std::vector<Token>& ids,
                           const EncodeRest& encode_rest) const;
  void encode_words(std::string text, std::vector<Token>& ids) const;

  ByteLevelBpe bpe_;
  std::array<std::vector<AddedToken>, 256> added_by_first_byte_;  ///< Longest first.
  bool composes_ = false;
  bool is_byte_level_ = false;
  std::vector<Splitter> splitters_;
  Framing framing_;
  std::unordered_map<Token, AddedToken> added_by_id_;
};

}  // namespace lockstep
