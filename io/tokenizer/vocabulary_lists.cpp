#include "io/tokenizer/vocabulary_lists.hpp"

#include <fmt/core.h>

#include <charconv>

#include "io/text/unicode.hpp"

namespace lockstep::tokenizing {
namespace {

/// Calls `visit(line, index)` for every line, blank ones too, less the white space at its end.
template <class Visit>
void for_each_entry(std::string_view text, const Visit& visit) {
  const std::string plain = with_plain_line_ends(text);
  Token index = 0;
  try {
    for (std::string_view rest = plain; !rest.empty(); ++index) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(line.size() + 1, rest.size()));
      visit(unicode::trimmed(line, false, true, unicode::is_space), index);
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("line {}: {}", index + 1, error.what()));
  }
}

}  // namespace

std::optional<std::string> spelling_from_base64(std::string_view text) {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::size_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t value = alphabet.find(letter);
    if (value == std::string_view::npos) return std::nullopt;
    bits = (bits << 6 | value) & 0xffff;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  std::string spelling;
  append_byte_spelling(spelling, bytes);
  return spelling;
}

Json parse_word_list(std::string_view text) {
  Json ids = Json::object();
  for_each_entry(text, [&](std::string_view word, Token id) { ids[std::string(word)] = id; });
  return ids;
}

Json parse_merges(std::string_view text, const Json& vocabulary) {
  if (text.empty()) throw InputError("the file is empty");
  Json merges = Json::array();
  for_each_entry(text, [&](std::string_view line, Token) {
    if (line.empty() || line.starts_with("#version")) return;
    const std::size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) {
      throw InputError("expected two tokens with a space between them, found " + excerpt(line));
    }
    const std::string left(line.substr(0, space));
    const std::string right(line.substr(space + 1));
    for (const std::string& token : {left, right, left + right}) {
      if (!vocabulary.contains(token)) throw InputError(excerpt(token) + " is not in vocab.json");
    }
    merges.push_back(line);
  });
  return merges;
}

Vocabulary parse_ranks(std::string_view text) {
  Vocabulary vocabulary;
  for_each_entry(text, [&](std::string_view line, Token) {
    if (line.empty()) return;
    std::optional<std::string> spelling = spelling_from_base64(line.substr(0, line.find(' ')));
    const std::string_view digits = line.substr(line.find(' ') + 1);
    Token rank = -1;
    const char* end = digits.data() + digits.size();
    if (!spelling || digits == line || std::from_chars(digits.data(), end, rank).ptr != end ||
        rank < 0) {
      throw InputError("expected a token in base64 and its rank, found " + excerpt(line));
    }
    if (vocabulary.spelling_of(rank) != nullptr || vocabulary.id_of(spelling.value())) {
      throw InputError("an earlier line has the same token or rank");
    }
    vocabulary.add(std::move(spelling.value()), rank);
  });
  require_every_byte(vocabulary);
  return vocabulary;
}

void require_every_byte(const Vocabulary& byte_level_vocabulary) {
  for (int byte = 0; byte < 256; ++byte) {
    std::string spelling;
    append_byte_spelling(spelling, std::string(1, static_cast<char>(byte)));
    if (!byte_level_vocabulary.id_of(spelling)) {
      throw InputError(
          fmt::format("expected a token for every byte, found none for 0x{:02X}", byte));
    }
  }
}

}  // namespace lockstep::tokenizing
