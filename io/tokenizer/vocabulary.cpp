#include "io/tokenizer/vocabulary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/text/json.hpp"
#include "io/text/unicode.hpp"

namespace lockstep::tokenizing {
namespace {

/// Visible Latin-1 characters stand for themselves, and other bytes take code points from 256 on.
constexpr auto code_of_byte = [] {
  std::array<char32_t, 256> codes{};
  char32_t next_spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    codes[byte] = visible ? byte : next_spare++;
  }
  return codes;
}();

constexpr auto byte_of_code = [] {
  std::array<int, 512> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[code_of_byte[byte]] = byte;
  return bytes;
}();

}  // namespace

Token token_id(const Json& value) {
  if (!value.is_number_integer() || value < 0 || value > std::numeric_limits<Token>::max()) {
    throw InputError("expected a token id, found " + excerpt(value));
  }
  return value.get<Token>();
}

Vocabulary::Vocabulary(const Json& ids) {
  if (!ids.is_object()) throw InputError("expected tokens with their ids, found " + excerpt(ids));
  ids_.reserve(ids.size());
  spellings_.reserve(ids.size());
  for (const auto& entry : ids.items()) add(entry.key(), token_id(entry.value()));
}

void Vocabulary::add(std::string spelling, Token id) {
  if (spelling.size() > longest_spelling) {
    throw InputError(fmt::format("token {} is over {} bytes long", id, longest_spelling));
  }
  spellings_[id] = &ids_.insert_or_assign(std::move(spelling), id).first->first;
  next_id_ = std::max(next_id_, Index{id} + 1);
}

const std::string* Vocabulary::spelling_of(Token id) const {
  const auto found = spellings_.find(id);
  return found == spellings_.end() ? nullptr : found->second;
}

void append_byte_spelling(std::string& spelling, std::string_view bytes) {
  for (const unsigned char byte : bytes) {
    const char32_t code = code_of_byte[byte];
    if (code >= 0x80) spelling += static_cast<char>(0xc0 | (code >> 6));
    spelling += static_cast<char>(code < 0x80 ? code : 0x80 | (code & 0x3f));
  }
}

std::string spelled_bytes(const std::string& spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const unicode::Character character = unicode::first_of(rest);
    if (character.code >= byte_of_code.size() || byte_of_code[character.code] < 0) return spelling;
    bytes += static_cast<char>(byte_of_code[character.code]);
    rest.remove_prefix(character.bytes.size());
  }
  return bytes;
}

}  // namespace lockstep::tokenizing
