#include "io/text/text_scores.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "io/text/unicode.hpp"

namespace lockstep {
namespace {

bool is_word_by_itself(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 10> scripts{{
      {0x0e00, 0x0fff},    // Thai, Lao, Tibetan
      {0x1000, 0x109f},    // Myanmar
      {0x1100, 0x11ff},    // Hangul letters
      {0x1780, 0x17ff},    // Khmer
      {0x2e80, 0xa4cf},    // Han, kana, Bopomofo, Yi
      {0xac00, 0xd7ff},    // Hangul syllables
      {0xf900, 0xfaff},    // Han
      {0xff66, 0xffdc},    // Narrow kana and Hangul
      {0x1aff0, 0x1b2ff},  // Kana
      {0x20000, 0x3ffff},  // Han
  }};
  return std::ranges::any_of(
      scripts, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

/// The words of a text, as numbers that `numbers` gives out.
std::vector<std::size_t> numbered_words(std::string_view text,
                                        std::unordered_map<std::string, std::size_t>& numbers) {
  std::vector<std::size_t> words;
  std::string word;
  bool is_complete = false;
  const auto end_word = [&] {
    if (!word.empty()) words.push_back(numbers.try_emplace(word, numbers.size()).first->second);
    word.clear();
  };
  const std::string plain = unicode::lowercase(unicode::normalised(text, unicode::Form::nfc));
  unicode::for_each_character(plain, [&](const unicode::Character& character) {
    const std::string_view kind = unicode::category(character.code);
    const bool selects_variant = character.code >= 0xfe00 && character.code <= 0xfe0f;
    if (kind[0] == 'L' || kind == "Nd" || character.code == U'\u3007') {
      const bool stands_alone = is_word_by_itself(character.code);
      if (is_complete || stands_alone) end_word();
      is_complete = stands_alone;
      word += character.bytes;
    } else if ((kind == "Mn" || kind == "Mc") && !selects_variant && !word.empty()) {
      word += character.bytes;
    } else {
      end_word();
    }
  });
  end_word();
  return words;
}

}  // namespace

double rouge_l(std::string_view reference, std::string_view answer) {
  std::unordered_map<std::string, std::size_t> numbers;
  const std::vector<std::size_t> wanted = numbered_words(reference, numbers);
  const std::vector<std::size_t> given = numbered_words(answer, numbers);
  std::vector<int> longest(given.size() + 1);  // By the length of the start of `given`.
  for (const std::size_t word : wanted) {
    int diagonal = 0;
    for (std::size_t at = 0; at < given.size(); ++at) {
      const int best = word == given[at] ? diagonal + 1 : std::max(longest[at], longest[at + 1]);
      diagonal = std::exchange(longest[at + 1], best);
    }
  }
  if (longest.back() == 0) return 0;
  const double precision = longest.back() / static_cast<double>(given.size());
  const double recall = longest.back() / static_cast<double>(wanted.size());
  return 2 * precision * recall / (precision + recall);
}

bool matches_exactly(std::string_view reference, std::string_view answer) {
  const auto plain = [](std::string_view text) {
    return unicode::normalised(unicode::trimmed(text, true, true, unicode::is_space),
                               unicode::Form::nfc);
  };
  return plain(reference) == plain(answer);
}

}  // namespace lockstep
