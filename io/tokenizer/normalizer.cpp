#include "io/tokenizer/normalizer.hpp"

#include <algorithm>
#include <array>

#include "io/text/unicode.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/steps.hpp"

namespace lockstep::tokenizing {
namespace {

template <class Test>
std::string without_characters(std::string_view text, const Test& is_removed) {
  std::string kept;
  kept.reserve(text.size());
  unicode::for_each_character(text, [&](const unicode::Character& character) {
    if (character.code < 0x80 || !is_removed(character.code)) kept += character.bytes;
  });
  return kept;
}

bool bert_removes(char32_t code) {
  if (code < 0x80)
    return code == 0x7f || (code < ' ' && code != '\t' && code != '\n' && code != '\r');
  const std::string_view kind = unicode::older_category(code);
  return code == unicode::replacement || kind == "Cc" || kind == "Cf" || kind == "Co";
}

/// These ranges are Hugging Face's, which start one block at 2B920 where Unicode has 2B820.
bool bert_calls_chinese(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 6> blocks{{{0x4e00, 0x9fff},
                                                                 {0x3400, 0x4dbf},
                                                                 {0xf900, 0xfaff},
                                                                 {0x20000, 0x2a6df},
                                                                 {0x2a700, 0x2b81f},
                                                                 {0x2b920, 0x2ceaf}}};
  const auto holds = [&](const auto& block) { return code >= block.first && code <= block.second; };
  return code >= 0x3400 &&
         (std::ranges::any_of(blocks, holds) || (code >= 0x2f800 && code <= 0x2fa1f));
}

Normalizer::Step bert_normalizer(const Json& step) {
  const bool cleans = step.value("clean_text", true);
  const bool parts_chinese = step.value("handle_chinese_chars", true);
  const bool lowers = step.value("lowercase", true);
  const Json accents = step.value("strip_accents", Json());
  const bool strips_accents = accents.is_null() ? lowers : accents.get<bool>();
  return [=](const Piece& piece) {
    std::string text;
    text.reserve(piece.text.size());
    unicode::for_each_character(piece.text, [&](const unicode::Character& character) {
      if (cleans && bert_removes(character.code)) return;
      if (parts_chinese && bert_calls_chinese(character.code)) {
        text.append(" ").append(character.bytes).append(" ");
      } else {
        text += cleans && unicode::is_space(character.code) ? " " : character.bytes;
      }
    });
    if (strips_accents) {
      text = without_characters(unicode::normalised(text, unicode::Form::nfd), [](char32_t code) {
        return unicode::older_category(code) == "Mn";
      });
    }
    return lowers ? unicode::lowercase(text) : text;
  };
}

Normalizer::Step normalizer_step(const Json& step) {
  const Json& type = step.at("type");
  for (const auto& entry : {std::pair{"NFC", unicode::Form::nfc},
                            {"NFD", unicode::Form::nfd},
                            {"NFKC", unicode::Form::nfkc},
                            {"NFKD", unicode::Form::nfkd}}) {
    if (type != entry.first) continue;
    return [form = entry.second](const Piece& piece) { return normalised(piece.text, form); };
  }
  if (type == "BertNormalizer") return bert_normalizer(step);
  if (type == "Lowercase") return [](const Piece& piece) { return unicode::lowercase(piece.text); };
  if (type == "StripAccents") {
    return [](const Piece& piece) {
      return without_characters(piece.text,
                                [](char32_t code) { return unicode::category(code)[0] == 'M'; });
    };
  }
  if (type == "Strip") {
    return [left = step.value("strip_left", true),
            right = step.value("strip_right", true)](const Piece& piece) {
      const bool is_start = piece.place != Piece::Place::continued;
      return std::string(unicode::trimmed(piece.text, left && is_start, right, unicode::is_space));
    };
  }
  if (type == "Prepend") {
    return [prefix = inserted_text(step, "prepend")](const Piece& piece) {
      const bool adds = !piece.text.empty() && piece.takes(Piece::Prefix::always);
      return std::string(adds ? prefix : "").append(piece.text);
    };
  }
  if (type != "Replace") refuse_step("normalizer", step);
  return [pattern = Pattern(step.at("pattern")), content = inserted_text(step, "content")](
             const Piece& piece) { return pattern.replace(piece.text, content); };
}

}  // namespace

Normalizer::Normalizer(const Json& description) {
  for (const Json& step : steps_of(description, "normalizers")) {
    steps_.push_back(normalizer_step(step));
  }
}

std::string Normalizer::operator()(const Piece& piece) const {
  std::string text(piece.text);
  for (const Step& step : steps_) {
    text = step({text, piece.place});
    limit_growth(piece.text.size(), text.size());
  }
  return text;
}

}  // namespace lockstep::tokenizing
