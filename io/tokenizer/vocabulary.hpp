#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep::tokenizing {

/// A token id in a JSON file.
Token token_id(const nlohmann::json& value);

/// Tokens by spelling, and spellings by token.
class Vocabulary {
 public:
  static constexpr std::size_t longest_spelling = 4096;

  Vocabulary() = default;
  /// From a JSON object of ids.
  explicit Vocabulary(const nlohmann::json& ids);
  Vocabulary(Vocabulary&&) = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  void add(std::string spelling, Token id);

  std::optional<Token> id_of(std::string_view spelling) const {
    const auto found = ids_.find(spelling);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  /// Null for an id that no token has.
  const std::string* spelling_of(Token id) const;

  std::size_t size() const { return ids_.size(); }
  /// One more than the highest id.
  Index next_id() const { return next_id_; }
  auto begin() const { return ids_.begin(); }
  auto end() const { return ids_.end(); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, Token, Hash, std::equal_to<>> ids_;
  std::unordered_map<Token, const std::string*> spellings_;
  Index next_id_ = 0;
};

/// Byte-level vocabularies write each byte as one printable character.
void append_byte_spelling(std::string& spelling, std::string_view bytes);
/// The reverse. A spelling with any other character, as an added token may have, stays as it is.
std::string spelled_bytes(const std::string& spelling);

}  // namespace lockstep::tokenizing
