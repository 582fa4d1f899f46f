#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory_resource>

#include "io/text/json.hpp"
#include "io/text/unicode.hpp"
#include "io/tokenizer/word_model.hpp"

namespace lockstep::tokenizing {
namespace {

constexpr Token absent = Merge{}.left;

/// Open addressing, since most of the time to tokenise goes into these look-ups.
class MergeTable {
 public:
  explicit MergeTable(const std::vector<Merge>& merges)
      : slots_(std::bit_ceil(2 * merges.size() + 1)) {
    for (const Merge& merge : merges) slots_[slot_of(merge.left, merge.right)] = merge;
  }

  const Merge* find(Token left, Token right) const {
    const Merge& slot = slots_[slot_of(left, right)];
    return slot.left == absent ? nullptr : &slot;
  }

 private:
  std::size_t slot_of(Token left, Token right) const {
    const std::uint64_t pair = static_cast<std::uint64_t>(left) << 32 | right;
    for (std::size_t at = (pair * 0x9e3779b97f4a7c15) >> 36;; ++at) {
      at &= slots_.size() - 1;
      const Merge& slot = slots_[at];
      if (slot.left == absent || (slot.left == left && slot.right == right)) return at;
    }
  }

  std::vector<Merge> slots_;
};

struct BpeOptions {
  bool prefers_whole_words = false;
  bool falls_back_to_bytes = false;
  bool fuses_unknown = false;
  std::optional<Token> unknown = {};
};

class Bpe final : public WordModel {
 public:
  Bpe(Vocabulary tokens, const std::vector<Merge>& merges, const BpeOptions& options)
      : WordModel(std::move(tokens)), merges_(merges), options_(options) {
    for (char32_t code = 0; code < first_characters_.size(); ++code) {
      std::string spelling;
      unicode::append(spelling, code);
      first_characters_[code] = vocabulary().id_of(spelling).value_or(absent);
    }
    for (int byte = 0; byte < 256; ++byte) {
      const auto id = vocabulary().id_of(fmt::format("<0x{:02X}>", byte));
      byte_tokens_[byte] = options.falls_back_to_bytes && id ? *id : absent;
    }
  }

  void encode(const Piece& word, std::vector<Token>& ids) const override {
    if (options_.prefers_whole_words) {
      if (const auto whole = vocabulary().id_of(word.text)) return ids.push_back(*whole);
    }
    const std::size_t first = ids.size();
    spell(word.text, ids);
    if (ids.size() - first > 1) ids.resize(first + merge(std::span(ids).subspan(first)));
  }

 private:
  /// One token for each character. As in Hugging Face tokenizers, a character that the vocabulary
  /// cannot spell, not even as unknown, is skipped.
  void spell(std::string_view word, std::vector<Token>& ids) const {
    bool follows_unknown = false;
    unicode::for_each_character(word, [&](const unicode::Character& character) {
      const Token id = character.code < first_characters_.size()
                           ? first_characters_[character.code]
                           : vocabulary().id_of(character.bytes).value_or(absent);
      const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte] != absent; };
      const bool is_unknown = id == absent && !std::ranges::all_of(character.bytes, has_token);
      if (id != absent) {
        ids.push_back(id);
      } else if (!is_unknown) {
        for (const unsigned char byte : character.bytes) ids.push_back(byte_tokens_[byte]);
      } else if (options_.unknown && !(follows_unknown && options_.fuses_unknown)) {
        ids.push_back(*options_.unknown);
      }
      follows_unknown = is_unknown;
    });
  }

  /// Merges in place, the lowest rank first and then the leftmost, and says how many tokens remain.
  std::size_t merge(std::span<Token> tokens) const {
    // A linked list, in which a merged token takes the place of its left part.
    struct Link {
      int previous;
      int next;
      const Merge* with_next;
    };
    std::array<std::byte, 4096> short_words;
    std::pmr::monotonic_buffer_resource memory(short_words.data(), short_words.size());
    const auto count = static_cast<int>(tokens.size());
    std::pmr::vector<Link> links(count, &memory);
    std::pmr::vector<std::uint64_t> heap(&memory);  // Of ranks, with positions in the low bits.
    heap.reserve(2 * tokens.size());

    const auto consider = [&](int left) {
      Link& link = links[left];
      link.with_next = link.next < count ? merges_.find(tokens[left], tokens[link.next]) : nullptr;
      if (link.with_next == nullptr) return;
      heap.push_back(static_cast<std::uint64_t>(link.with_next->rank) << 32 | left);
      std::ranges::push_heap(heap, std::greater());
    };
    for (int at = 0; at < count; ++at) {
      links[at] = {at - 1, at + 1, nullptr};
      consider(at);
    }
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater());
      const auto rank = static_cast<std::int32_t>(heap.back() >> 32);
      const auto left = static_cast<int>(heap.back() & 0xffffffff);
      heap.pop_back();
      Link& link = links[left];
      if (link.with_next == nullptr || link.with_next->rank != rank) continue;  // Out of date.
      tokens[left] = link.with_next->result;
      links[link.next].with_next = nullptr;
      link.next = links[link.next].next;
      if (link.next < count) links[link.next].previous = left;
      if (link.previous >= 0) consider(link.previous);
      consider(left);
    }
    std::size_t kept = 0;
    for (int at = 0; at < count; at = links[at].next) tokens[kept++] = tokens[at];
    return kept;
  }

  MergeTable merges_;
  BpeOptions options_;
  std::array<Token, 512> first_characters_{};  ///< These include the byte-level alphabet.
  std::array<Token, 256> byte_tokens_{};
};

Merge read_merge(const Json& pair, std::int32_t rank, const Vocabulary& vocabulary) {
  std::pair<std::string, std::string> parts;
  if (pair.is_string()) {
    const auto& text = pair.get_ref<const std::string&>();
    const std::size_t space = text.find(' ');
    parts = {text.substr(0, space), space == std::string::npos ? "" : text.substr(space + 1)};
  } else {
    pair.get_to(parts);
  }
  const auto left = vocabulary.id_of(parts.first);
  const auto right = vocabulary.id_of(parts.second);
  const auto result = vocabulary.id_of(parts.first + parts.second);
  if (!left || !right || !result) {
    throw InputError("merge " + excerpt(pair) + " uses a token that is not in the vocabulary");
  }
  return {*left, *right, rank, *result};
}

}  // namespace

WordModelPointer read_bpe(const Json& model) {
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json value = model.value(key, Json());
    const bool is_off = value.is_null() || value == 0 || value == Json("");
    if (!is_off) throw InputError("model." + std::string(key) + " is not supported");
  }
  Vocabulary vocabulary(model.at("vocab"));
  std::vector<Merge> merges;
  for (const Json& pair : model.at("merges")) {
    merges.push_back(read_merge(pair, static_cast<std::int32_t>(merges.size()), vocabulary));
  }
  const auto is_on = [&](const char* key) { return model.value(key, Json()) == true; };
  BpeOptions options{is_on("ignore_merges"), is_on("byte_fallback"), is_on("fuse_unk")};
  if (const Json unknown = model.value("unk_token", Json()); unknown.is_string()) {
    options.unknown = vocabulary.id_of(unknown.get<std::string>());
  }
  return std::make_unique<Bpe>(std::move(vocabulary), merges, options);
}

std::vector<Merge> merges_by_id(const Vocabulary& vocabulary) {
  std::vector<Merge> merges;
  for (const auto& [spelling, id] : vocabulary) {
    for (std::size_t cut = 1; cut < spelling.size(); ++cut) {
      const auto left = vocabulary.id_of(std::string_view(spelling).substr(0, cut));
      if (!left) continue;
      const auto right = vocabulary.id_of(std::string_view(spelling).substr(cut));
      if (right) merges.push_back({*left, *right, id, id});
    }
  }
  return merges;
}

WordModelPointer ranked_bpe(Vocabulary byte_level_vocabulary) {
  const std::vector<Merge> merges = merges_by_id(byte_level_vocabulary);
  return std::make_unique<Bpe>(std::move(byte_level_vocabulary), merges,
                               BpeOptions{.prefers_whole_words = true});
}

}  // namespace lockstep::tokenizing
