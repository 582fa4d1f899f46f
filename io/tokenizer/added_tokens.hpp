#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "io/tokenizer/piece.hpp"
#include "model/core/batch.hpp"

namespace lockstep::tokenizing {

struct AddedToken {
  std::string spelling;
  Token id = 0;
  bool special = false;
  bool after_normalising = false;
  bool strips_left = false;
  bool strips_right = false;
  bool is_whole_word = false;
  /// What is looked for in the text: the spelling, normalised if the text has been.
  std::string pattern = {};
  bool is_parsed = false;  ///< Its spelling becomes the token even in users' text.

  bool stays_text() const { return special && !is_parsed; }
};

/// Tokens that are found in a text before it is cut into words.
class AddedTokens {
 public:
  /// One with the same spelling keeps its id, and stays special or parsed if it was.
  void add(AddedToken token);

  const AddedToken* find(std::string_view spelling) const;
  const AddedToken* find(Token id) const;
  /// In the order of their ids.
  std::vector<AddedToken> all() const;

  /// Puts a `plain_mark` wherever a special token starts, or could with the text that follows.
  /// A parsed token gets none.
  std::string marked(std::string_view text) const;

  /// Appends the tokens that it finds to `ids`, and hands over the text between them in turn.
  void cut(const Piece& piece, bool is_normalised, std::vector<Token>& ids,
           const std::function<void(const Piece&)>& take_rest) const;

 private:
  /// Finds the spellings that a text starts with.
  struct Trie {
    struct Node {
      std::map<char, std::size_t> next;
      const AddedToken* token = nullptr;
      bool leads_to_special = false;
    };

    void insert(const std::string& key, const AddedToken& token);
    /// Visits the nodes along `text`, and returns the last if it took all of the text.
    template <class Visit>
    const Node* walk(std::string_view text, const Visit& visit) const;

    std::array<bool, 256> starts{};
    std::vector<Node> nodes{1};
  };

  const AddedToken* longest_at(std::string_view text, bool is_normalised) const;

  std::map<std::string, AddedToken, std::less<>> by_spelling_;
  std::unordered_map<Token, const AddedToken*> by_id_;
  Trie spellings_;
  Trie normalised_;
};

}  // namespace lockstep::tokenizing
