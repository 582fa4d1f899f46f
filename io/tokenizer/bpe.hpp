#pragma once

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// Byte-pair encoding over bytes, from the `model` object of a `tokenizer.json`.
class ByteLevelBpe {
 public:
  explicit ByteLevelBpe(const nlohmann::json& model);

  /// Appends the tokens of one word, in time proportional to n log n.
  void encode(std::string_view word, std::vector<Token>& ids) const;

  /// `spelling` is as in the vocabulary, with a printable character standing for each byte.
  std::optional<Token> id_of(const std::string& spelling) const;

  std::string bytes_of(Token id) const;

 private:
  struct Merge {
    std::int32_t rank;
    Token result;
  };

  void add_merge(const nlohmann::json& pair, std::int32_t rank);
  const Merge* merge_of(Token left, Token right) const;

  std::unordered_map<std::string, Token> vocabulary_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::unordered_map<Token, std::string> spellings_;
  bool prefers_whole_words_;
};

}  // namespace lockstep
