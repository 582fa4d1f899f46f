#include "io/tokenizer/decoder.hpp"

#include <charconv>

#include "io/text/unicode.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/tokenizer/steps.hpp"
#include "io/tokenizer/vocabulary.hpp"

namespace lockstep::tokenizing {
namespace {

using Spellings = Decoder::Spellings;

std::string fused(const Spellings& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

/// Applies `change(token, is_first)` to each token.
template <class Change>
Decoder::Step for_each_token(Change change) {
  return [change = std::move(change)](Spellings& tokens) {
    for (std::string& token : tokens) token = change(token, &token == tokens.data());
  };
}

std::optional<char> fallback_byte(const std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

/// A run of byte tokens that is not UTF-8 as a whole becomes one U+FFFD for each.
void join_fallback_bytes(Spellings& tokens) {
  Spellings joined;
  std::string bytes;
  const auto end_run = [&] {
    if (unicode::repaired(bytes) != bytes) {
      joined.insert(joined.end(), bytes.size(), "\ufffd");
    } else if (!bytes.empty()) {
      joined.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      bytes += *byte;
    } else {
      end_run();
      joined.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(joined);
}

Decoder::Step stripping(const Json& step) {
  return for_each_token([content = inserted_text(step, "content"), start = step.value("start", 0),
                         stop = step.value("stop", 0)](std::string_view token, bool) {
    if (content.empty()) return std::string(token);
    for (int i = 0; i < start && token.starts_with(content); ++i)
      token.remove_prefix(content.size());
    for (int i = 0; i < stop && token.ends_with(content); ++i) token.remove_suffix(content.size());
    return std::string(token);
  });
}

Decoder::Step joining_word_pieces(const Json& step) {
  return for_each_token([prefix = step.value("prefix", "##"), tidies = step.value("cleanup", true)](
                            const std::string& token, bool is_first) {
    std::string text = token;
    if (!is_first) text = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    return tidies ? unicode::replaced(tidied(text), " do not", " don't") : text;
  });
}

Decoder::Step decoder_step(const Json& step) {
  const Json& type = step.at("type");
  if (type == "ByteFallback") return join_fallback_bytes;
  if (type == "Fuse") return [](Spellings& tokens) { tokens = {fused(tokens)}; };
  if (type == "Strip") return stripping(step);
  if (type == "WordPiece") return joining_word_pieces(step);
  if (type == "ByteLevel") {
    return [](Spellings& tokens) {
      for (std::string& token : tokens) token = spelled_bytes(token);
      tokens = {unicode::repaired(fused(tokens))};
    };
  }
  if (type == "Metaspace") {
    return for_each_token([space = inserted_text(step, "replacement"),
                           has_prefix = prefix_of(step) != Piece::Prefix::never](
                              const std::string& token, bool is_first) {
      return unicode::replaced(token, space, is_first && has_prefix ? "" : " ");
    });
  }
  if (type != "Replace") refuse_step("decoder", step);
  return for_each_token(
      [pattern = Pattern(step.at("pattern")), content = inserted_text(step, "content")](
          const std::string& token, bool) { return pattern.replace(token, content); });
}

}  // namespace

std::string tidied(std::string text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = unicode::replaced(text, spaced, unicode::trimmed(spaced, true, true, unicode::is_space));
  }
  return text;
}

Decoder::Decoder(const Json& description) {
  for (const Json& step : steps_of(description, "decoders")) steps_.push_back(decoder_step(step));
  if (description.is_null()) {
    steps_.push_back(for_each_token(
        [](const std::string& token, bool is_first) { return is_first ? token : " " + token; }));
  }
}

std::string Decoder::operator()(Spellings tokens) const {
  std::string text = fused(tokens);
  const std::size_t bytes = text.size() + tokens.size();
  for (const Step& step : steps_) {
    step(tokens);
    text = fused(tokens);
    limit_growth(bytes, text.size());
  }
  return text;
}

}  // namespace lockstep::tokenizing
