#include "io/tokenizer/pre_tokenizer.hpp"

#include <algorithm>
#include <utility>

#include "io/text/unicode.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/steps.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep::tokenizing {
namespace {

using Sink = PreTokenizer::Sink;

/// What becomes of a delimiter.
enum class Delimiter { removed, isolated, joins_previous, joins_next, joins_others };

Delimiter delimiter_named(const Json& behavior) {
  if (behavior == "Removed") return Delimiter::removed;
  if (behavior == "Isolated") return Delimiter::isolated;
  if (behavior == "MergedWithPrevious") return Delimiter::joins_previous;
  if (behavior == "MergedWithNext") return Delimiter::joins_next;
  if (behavior == "Contiguous") return Delimiter::joins_others;
  throw InputError("pre_tokenizer: behavior " + excerpt(behavior) + " is not supported");
}

/// Cuts at what `find(text, visit)` finds or, if `inverts`, at what lies between.
template <class Find>
PreTokenizer::Step cutting(Find find, Delimiter rule, bool inverts = false) {
  return [=](const Piece& piece, const Sink& sink) {
    std::size_t word = 0;
    std::size_t seen = 0;
    bool was_delimiter = false;
    const auto extend = [&](std::size_t end, bool is_delimiter) {
      const bool joins = (rule == Delimiter::joins_previous && is_delimiter && !was_delimiter) ||
                         (rule == Delimiter::joins_next && was_delimiter && !is_delimiter) ||
                         (rule == Delimiter::joins_others && is_delimiter == was_delimiter);
      if (!joins && word < seen) sink(piece.part(std::exchange(word, seen), seen));
      if (is_delimiter && rule == Delimiter::removed) word = end;
      seen = end;
      was_delimiter = is_delimiter;
    };
    find(piece.text, [&](std::size_t begin, std::size_t end) {
      if (begin > seen) extend(begin, inverts);
      extend(end, !inverts);
    });
    if (seen < piece.text.size()) extend(piece.text.size(), inverts);
    sink(piece.part(word, seen));
  };
}

auto matches_of(Pattern pattern) {
  return [pattern = std::move(pattern)](std::string_view text, const auto& visit) {
    pattern.for_each_match(text, std::ref(visit));
  };
}

auto characters_that(bool (*is_wanted)(char32_t)) {
  return [is_wanted](std::string_view text, const auto& visit) {
    std::size_t at = 0;
    unicode::for_each_character(text, [&](const unicode::Character& character) {
      at += character.bytes.size();
      if (is_wanted(character.code)) visit(at - character.bytes.size(), at);
    });
  };
}

bool is_numeric(char32_t code) {
  return code < 0x80 ? code >= '0' && code <= '9' : unicode::category(code)[0] == 'N';
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& description) {
  const std::vector<Json> steps = steps_of(description, "pretokenizers");
  const auto respells = [](const Json& step) {
    return step.at("type") == "ByteLevel" || step.at("type") == "Metaspace";
  };
  if (std::ranges::count_if(steps, respells) > 1) {
    throw InputError("pre_tokenizer: more than one ByteLevel or Metaspace is not supported");
  }
  for (const Json& step : steps) add_step(step);
}

void PreTokenizer::add_step(const Json& step) {
  const Json& type = step.at("type");
  if (type == "ByteLevel") {
    add_byte_level(step);
  } else if (type == "Metaspace") {
    add_metaspace(step);
  } else if (type == "Split") {
    steps_.push_back(cutting(matches_of(Pattern(step.at("pattern"))),
                             delimiter_named(step.at("behavior")), step.value("invert", false)));
  } else if (type == "Digits") {
    const bool singly = step.value("individual_digits", false);
    steps_.push_back(cutting(characters_that(is_numeric),
                             singly ? Delimiter::isolated : Delimiter::joins_others));
  } else if (type == "Punctuation") {
    steps_.push_back(cutting(characters_that(unicode::is_punctuation),
                             delimiter_named(step.value("behavior", Json("Isolated")))));
  } else if (type == "WhitespaceSplit" || type == "Whitespace" || type == "BertPreTokenizer") {
    steps_.push_back(cutting(characters_that(unicode::is_space), Delimiter::removed));
    if (type == "Whitespace") {
      steps_.push_back(cutting(characters_that(unicode::is_word), Delimiter::joins_others));
    } else if (type == "BertPreTokenizer") {
      steps_.push_back(cutting(characters_that(unicode::is_punctuation), Delimiter::isolated));
    }
  } else {
    refuse_step("pre_tokenizer", step);
  }
}

void PreTokenizer::add_byte_level(const Json& step) {
  constexpr const char* gpt2_words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  if (step.value("add_prefix_space", true)) {
    steps_.emplace_back([](const Piece& piece, const Sink& sink) {
      if (piece.text.starts_with(' ')) return sink(piece);
      sink({std::string(" ").append(piece.text), piece.place});
    });
  }
  if (step.value("use_regex", true)) {
    steps_.push_back(cutting(matches_of(Pattern::regex(gpt2_words)), Delimiter::isolated));
  }
  steps_.emplace_back([](const Piece& piece, const Sink& sink) {
    std::string spelling;
    append_byte_spelling(spelling, piece.text);
    sink({spelling, piece.place});
  });
}

void PreTokenizer::add_metaspace(const Json& step) {
  const std::string space = inserted_text(step, "replacement");
  steps_.emplace_back([space, prefix = prefix_of(step)](const Piece& piece, const Sink& sink) {
    std::string text = unicode::replaced(piece.text, " ", space);
    if (piece.takes(prefix) && !text.starts_with(space)) text.insert(0, space);
    sink({text, piece.place});
  });
  if (step.value("split", Json()) != false) {
    steps_.push_back(cutting(matches_of(Pattern(Json{{"String", space}})), Delimiter::joins_next));
  }
}

void PreTokenizer::run(std::size_t step, const Piece& piece, const Sink& take_word) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return take_word(piece);
  const auto next = [&](const Piece& part) { run(step + 1, part, take_word); };
  steps_[step](piece, std::ref(next));
}

}  // namespace lockstep::tokenizing
