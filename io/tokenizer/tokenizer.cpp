#include "io/tokenizer/tokenizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>

#include "io/json.hpp"
#include "io/text.hpp"

namespace lockstep {
namespace {

constexpr const char* gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

[[noreturn]] void refuse(const char* role, const Json& component) {
  throw InputError(std::string(role) + " " + excerpt(component.at("type")) + " is not supported");
}

std::string compose(std::string_view text) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  if (length < 0) throw InputError(std::string("cannot normalise: ") + utf8proc_errmsg(length));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return {result, result + length};
}

/// Normalises the text between marks.
std::string compose_marked(std::string_view text) {
  std::string result;
  for (std::size_t mark = text.find(plain_mark); mark != std::string_view::npos;
       mark = text.find(plain_mark)) {
    result += compose(text.substr(0, mark)) + plain_mark;
    text.remove_prefix(mark + 1);
  }
  return result + compose(text);
}

}  // namespace

Tokenizer::Tokenizer(const Json& description)
    : bpe_(description.at("model")), framing_(description.value("post_processor", Json())) {
  for (const Json& token : description.value("added_tokens", Json::array())) add_token(token);

  read_normalizer(description.value("normalizer", Json()));
  read_pre_tokenizer(description.value("pre_tokenizer", Json()));
  if (!is_byte_level_) throw InputError("expected a ByteLevel pre_tokenizer, found none");
}

void Tokenizer::add_token(const Json& token) {
  const auto spelling = token.at("content").get<std::string>();
  for (const char* option : {"single_word", "lstrip", "rstrip"}) {
    if (token.value(option, false)) {
      throw InputError("added token " + spelling + ": " + option + " is not supported");
    }
  }
  if (spelling.empty()) return;
  const bool special = token.value("special", false);
  auto& tokens = added_by_first_byte_[static_cast<unsigned char>(spelling.front())];
  if (const auto known = std::ranges::find(tokens, spelling, &AddedToken::spelling);
      known != tokens.end()) {
    known->special = known->special || special;
    added_by_id_[known->id] = *known;
    return;
  }
  const auto shorter = std::ranges::find_if(
      tokens, [&](const AddedToken& other) { return other.spelling.size() < spelling.size(); });
  added_by_id_[token.at("id").get<Token>()] = *tokens.insert(
      shorter, {spelling, token.at("id").get<Token>(), special, token.value("normalized", false)});
}

void Tokenizer::read_normalizer(const Json& normalizer) {
  if (normalizer.is_null()) return;
  if (normalizer.at("type") == "Sequence") {
    for (const Json& step : normalizer.at("normalizers")) read_normalizer(step);
  } else if (normalizer.at("type") == "NFC") {
    composes_ = true;
  } else {
    refuse("normalizer", normalizer);
  }
}

void Tokenizer::read_pre_tokenizer(const Json& step) {
  if (step.is_null()) return;
  const Json& type = step.at("type");
  if (is_byte_level_) refuse("after ByteLevel, the pre_tokenizer", step);
  if (type == "Sequence") {
    for (const Json& inner : step.at("pretokenizers")) read_pre_tokenizer(inner);
  } else if (type == "ByteLevel") {
    is_byte_level_ = true;
    splitters_.push_back({step.value("add_prefix_space", true), std::nullopt});
    if (step.value("use_regex", true)) splitters_.back().pattern.emplace(gpt2_words);
  } else if (type == "Digits") {
    splitters_.push_back(
        {false, Regex(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Split") {
    if (step.at("behavior") != "Isolated") {
      throw InputError("pre_tokenizer Split: behavior " + excerpt(step.at("behavior")) +
                       " is not supported");
    }
    const Json& pattern = step.at("pattern");
    const bool literal = pattern.contains("String");
    splitters_.push_back({false, Regex(pattern.at(literal ? "String" : "Regex"), literal)});
  } else {
    refuse("pre_tokenizer", step);
  }
}

bool Tokenizer::is_special(Token id) const {
  const auto found = added_by_id_.find(id);
  return found != added_by_id_.end() && found->second.special;
}

std::string Tokenizer::decode(std::span<const Token> ids, bool skips_special) const {
  std::string bytes;
  for (const Token id : ids) {
    if (skips_special && is_special(id)) continue;
    const auto added = added_by_id_.find(id);
    bytes += added != added_by_id_.end() ? added->second.spelling : bpe_.bytes_of(id);
  }
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    char32_t ignored = 0;
    const std::size_t length = first_character(rest, ignored);
    text += length > 0 ? rest.substr(0, length) : "\ufffd";
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

std::optional<Token> Tokenizer::id_of(const std::string& spelling) const {
  const AddedToken* added =
      added_token_at(spelling, [&](const AddedToken& token) { return token.spelling == spelling; });
  return added != nullptr ? added->id : bpe_.id_of(spelling);
}

template <class Accept>
const Tokenizer::AddedToken* Tokenizer::added_token_at(std::string_view text,
                                                       const Accept& accept) const {
  if (text.empty()) return nullptr;
  for (const AddedToken& token : added_by_first_byte_[static_cast<unsigned char>(text.front())]) {
    if (accept(token) && text.starts_with(token.spelling)) return &token;
  }
  return nullptr;
}

std::string Tokenizer::as_plain_text(std::string_view text) const {
  const auto is_special = [](const AddedToken& token) { return token.special; };
  std::string marked;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (added_token_at(text, is_special) != nullptr) marked += plain_mark;
    marked += text.front();
  }
  return marked;
}

template <class EncodeRest>
void Tokenizer::cut_at_added_tokens(std::string_view text, bool normalised, std::vector<Token>& ids,
                                    const EncodeRest& encode_rest) const {
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const bool is_plain = at > 0 && text[at - 1] == plain_mark;
    const AddedToken* found = added_token_at(text.substr(at), [&](const AddedToken& token) {
      return token.after_normalising == normalised && !(token.special && is_plain);
    });
    if (found == nullptr) {
      ++at;
      continue;
    }
    if (at > start) encode_rest(text.substr(start, at - start));
    ids.push_back(found->id);
    start = at += found->spelling.size();
  }
  if (start < text.size()) encode_rest(text.substr(start));
}

void Tokenizer::encode_words(std::string text, std::vector<Token>& ids) const {
  std::erase(text, plain_mark);
  if (text.empty()) return;
  std::vector<std::string> pieces{std::move(text)};
  for (const Splitter& splitter : splitters_) {
    std::vector<std::string> smaller;
    for (std::string& piece : pieces) {
      if (splitter.adds_prefix_space && !piece.starts_with(' ')) piece.insert(0, 1, ' ');
      if (splitter.pattern) {
        splitter.pattern->split(piece, smaller);
      } else {
        smaller.push_back(std::move(piece));
      }
    }
    pieces = std::move(smaller);
  }
  for (const std::string& word : pieces) bpe_.encode(word, ids);
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool /*continues*/) const {
  std::vector<Token> ids;
  cut_at_added_tokens(text, false, ids, [&](std::string_view raw) {
    const std::string normalised = composes_ ? compose_marked(raw) : std::string(raw);
    cut_at_added_tokens(normalised, true, ids,
                        [&](std::string_view rest) { encode_words(std::string(rest), ids); });
  });
  return ids;
}

}  // namespace lockstep
