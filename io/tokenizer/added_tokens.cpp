#include "io/tokenizer/added_tokens.hpp"

#include <algorithm>

#include "io/text/unicode.hpp"

namespace lockstep::tokenizing {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && unicode::is_word(unicode::last_of(before).code)) ||
         (!after.empty() && unicode::is_word(unicode::first_of(after).code));
}

}  // namespace

void AddedTokens::Trie::insert(const std::string& key, const AddedToken& token) {
  starts[static_cast<unsigned char>(key.front())] = true;
  std::size_t node = 0;
  for (const char byte : key) {
    node = nodes[node].next.try_emplace(byte, nodes.size()).first->second;
    if (node == nodes.size()) nodes.emplace_back();
    nodes[node].leads_to_special = nodes[node].leads_to_special || token.special;
  }
  nodes[node].token = &token;
}

template <class Visit>
const AddedTokens::Trie::Node* AddedTokens::Trie::walk(std::string_view text,
                                                       const Visit& visit) const {
  if (!starts[static_cast<unsigned char>(text.front())]) return nullptr;
  const Node* node = nodes.data();
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto next = node->next.find(text[at]);
    if (next == node->next.end()) return nullptr;
    node = &nodes[next->second];
    if (node->token != nullptr) visit(*node->token, at + 1);
  }
  return node;
}

void AddedTokens::add(AddedToken token) {
  if (token.spelling.empty() || token.pattern.empty()) return;
  AddedToken& entry = by_spelling_.try_emplace(token.spelling, token).first->second;
  token.id = entry.id;
  token.special = token.special || entry.special;
  token.is_parsed = token.is_parsed || entry.is_parsed;
  entry = std::move(token);
  by_id_[entry.id] = &entry;
  spellings_.insert(entry.spelling, entry);
  if (entry.after_normalising) normalised_.insert(entry.pattern, entry);
}

const AddedToken* AddedTokens::find(std::string_view spelling) const {
  const auto found = by_spelling_.find(spelling);
  return found == by_spelling_.end() ? nullptr : &found->second;
}

const AddedToken* AddedTokens::find(Token id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

std::vector<AddedToken> AddedTokens::all() const {
  std::vector<AddedToken> tokens;
  tokens.reserve(by_id_.size());
  for (const auto& [id, token] : by_id_) tokens.push_back(*token);
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

std::string AddedTokens::marked(std::string_view text) const {
  std::string result;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    bool is_special = false;
    std::size_t parsed_length = 0;  // Of the longest token here, if that is parsed.
    const Trie::Node* unfinished =
        spellings_.walk(text.substr(at), [&](const AddedToken& token, std::size_t length) {
          is_special = is_special || token.special;
          parsed_length = token.is_parsed ? length : 0;
        });
    if (parsed_length > 0) {
      at += parsed_length - 1;
    } else if (is_special || (unfinished != nullptr && unfinished->leads_to_special)) {
      result.append(text.substr(copied, at - copied)).push_back(plain_mark);
      copied = at;
    }
  }
  return result.append(text.substr(copied));
}

const AddedToken* AddedTokens::longest_at(std::string_view text, bool is_normalised) const {
  const AddedToken* longest = nullptr;
  const Trie& trie = is_normalised ? normalised_ : spellings_;
  trie.walk(text, [&](const AddedToken& token, std::size_t length) {
    // A token that was declared again may have moved to the other trie.
    if (token.after_normalising == is_normalised && length == token.pattern.size())
      longest = &token;
  });
  return longest;
}

void AddedTokens::cut(const Piece& piece, bool is_normalised, std::vector<Token>& ids,
                      const std::function<void(const Piece&)>& take_rest) const {
  const std::string_view text = piece.text;
  std::size_t rest = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = longest_at(text.substr(at), is_normalised);
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += token->pattern.size();
    if (token->stays_text() && begin > 0 && text[begin - 1] == plain_mark) continue;
    if (token->is_whole_word && touches_word(text.substr(0, begin), text.substr(at))) continue;
    if (token->strips_left && begin > rest) {
      const std::string_view before = text.substr(rest, begin - rest);
      begin = rest + unicode::trimmed(before, false, true, unicode::is_space).size();
    }
    if (begin > rest) take_rest(piece.part(rest, begin));
    ids.push_back(token->id);
    const std::string_view after = text.substr(token->strips_right ? std::max(at, rest) : at);
    rest =
        text.size() - unicode::trimmed(after, token->strips_right, false, unicode::is_space).size();
  }
  if (rest < text.size()) take_rest(piece.part(rest, text.size()));
}

}  // namespace lockstep::tokenizing
