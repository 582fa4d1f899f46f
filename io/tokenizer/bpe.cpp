#include "io/tokenizer/bpe.hpp"

#include <queue>

#include "io/json.hpp"

namespace lockstep {
namespace {

/// Visible Latin-1 characters stand for themselves, and other bytes take code points from 256 on.
const std::array<std::string, 256>& byte_spellings() {
  static const auto spellings = [] {
    std::array<std::string, 256> table;
    int next_spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
      const int code = visible ? byte : next_spare++;
      table[byte] = code < 0x80 ? std::string(1, static_cast<char>(code))
                                : std::string{static_cast<char>(0xc0 | (code >> 6)),
                                              static_cast<char>(0x80 | (code & 0x3f))};
    }
    return table;
  }();
  return spellings;
}

std::uint64_t pair_key(Token left, Token right) {
  return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint32_t>(right);
}

void refuse_variants(const Json& model) {
  if (const Json type = model.value("type", Json("BPE")); type != "BPE") {
    throw InputError("model: expected byte-level BPE, found " + excerpt(type));
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                          "byte_fallback", "fuse_unk"}) {
    const Json value = model.value(key, Json());
    const bool is_off = value.is_null() || value == false || value == 0 || value == Json("");
    if (!is_off) throw InputError("model." + std::string(key) + " is not supported");
  }
}

}  // namespace

ByteLevelBpe::ByteLevelBpe(const Json& model)
    : prefers_whole_words_(model.value("ignore_merges", false)) {
  refuse_variants(model);
  for (const auto& entry : model.at("vocab").items()) {
    spellings_.emplace(entry.value().get<Token>(), entry.key());
    vocabulary_.emplace(entry.key(), entry.value().get<Token>());
  }
  std::int32_t rank = 0;
  for (const Json& pair : model.at("merges")) add_merge(pair, rank++);

  const Json unknown = model.value("unk_token", Json());
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = id_of(byte_spellings()[byte]);
    if (!byte_tokens_[byte] && unknown.is_string()) byte_tokens_[byte] = id_of(unknown);
  }
}

void ByteLevelBpe::add_merge(const Json& pair, std::int32_t rank) {
  std::pair<std::string, std::string> parts;
  if (pair.is_string()) {
    const auto& text = pair.get_ref<const std::string&>();
    const std::size_t space = text.find(' ');
    parts = {text.substr(0, space), space == std::string::npos ? "" : text.substr(space + 1)};
  } else {
    pair.get_to(parts);
  }
  const auto left = id_of(parts.first);
  const auto right = id_of(parts.second);
  const auto result = id_of(parts.first + parts.second);
  if (!left || !right || !result) {
    throw InputError("merge " + excerpt(pair) + " uses a token that is not in the vocabulary");
  }
  merges_.insert_or_assign(pair_key(*left, *right), Merge{rank, *result});
}

std::optional<Token> ByteLevelBpe::id_of(const std::string& spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

std::string ByteLevelBpe::bytes_of(Token id) const {
  const auto found = spellings_.find(id);
  std::string bytes;
  if (found == spellings_.end()) return bytes;
  for (std::string_view rest = found->second; !rest.empty();) {
    int byte = 0;
    while (byte < 256 && !rest.starts_with(byte_spellings()[byte])) ++byte;
    if (byte == 256) return found->second;
    bytes += static_cast<char>(byte);
    rest.remove_prefix(byte_spellings()[byte].size());
  }
  return bytes;
}

const ByteLevelBpe::Merge* ByteLevelBpe::merge_of(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void ByteLevelBpe::encode(std::string_view word, std::vector<Token>& ids) const {
  if (prefers_whole_words_) {
    std::string spelling;
    for (const unsigned char byte : word) spelling += byte_spellings()[byte];
    if (const auto whole = id_of(spelling)) return ids.push_back(*whole);
  }

  // A linked list of symbols; a merged symbol takes the place of its left part.
  struct Symbol {
    Token token;
    int previous;
    int next;
  };
  constexpr Token absorbed = -1;
  std::vector<Symbol> symbols;
  for (const unsigned char byte : word) {
    const auto position = static_cast<int>(symbols.size());
    // Like Hugging Face tokenizers, skip a byte that the vocabulary cannot spell.
    if (const auto token = byte_tokens_[byte])
      symbols.push_back({*token, position - 1, position + 1});
  }
  const auto count = static_cast<int>(symbols.size());
  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || symbols[left].token == absorbed || symbols[left].next == count) return nullptr;
    return merge_of(symbols[left].token, symbols[symbols[left].next].token);
  };

  using Candidate = std::pair<std::int32_t, int>;  // The lowest rank first, then the leftmost.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int left = 0; left < count; ++left) consider(left);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // A neighbour has merged since.
    Symbol& right = symbols[symbols[left].next];
    symbols[left].token = merge->result;
    symbols[left].next = right.next;
    right.token = absorbed;
    if (right.next < count) symbols[right.next].previous = left;
    consider(symbols[left].previous);
    consider(left);
  }
  for (int at = 0; at < count; at = symbols[at].next) ids.push_back(symbols[at].token);
}

}  // namespace lockstep
