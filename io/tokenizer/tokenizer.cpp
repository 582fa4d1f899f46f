#include "io/tokenizer/tokenizer.hpp"

#include "io/text/json.hpp"
#include "io/text/text.hpp"

namespace lockstep {
namespace {

tokenizing::WordModelPointer read_word_model(const Json& model) {
  // Early files name no type.
  const bool has_word_limit = model.contains("max_input_chars_per_word");
  const char* usual = model.contains("merges") ? "BPE" : has_word_limit ? "WordPiece" : "Unigram";
  const Json type = model.value("type", Json(usual));
  if (type == "BPE") return tokenizing::read_bpe(model);
  if (type == "WordPiece") return tokenizing::read_wordpiece(model);
  throw InputError("model " + excerpt(type) + " is not supported; expected BPE or WordPiece");
}

}  // namespace

Tokenizer::Tokenizer(const Json& description, tokenizing::WordModelPointer model)
    : model_(model ? std::move(model) : read_word_model(description.at("model"))),
      normalizer_(description.value("normalizer", Json())),
      pre_tokenizer_(description.value("pre_tokenizer", Json())),
      decoder_(description.value("decoder", Json())),
      framing_(description.value("post_processor", Json())),
      size_(model_->vocabulary().next_id()) {
  for (const Json& token : description.value("added_tokens", Json::array())) add_token(token);
  for (const Token id : model_->control_tokens()) {
    make_special({{"content", *model_->vocabulary().spelling_of(id)}});
  }
}

void Tokenizer::add_token(const Json& token) {
  const bool special = token.value("special", false);
  tokenizing::AddedToken added{.spelling = token.at("content").get<std::string>(),
                               .id = tokenizing::token_id(token.at("id")),
                               .special = special,
                               .after_normalising = token.value("normalized", !special),
                               .strips_left = token.value("lstrip", false),
                               .strips_right = token.value("rstrip", false),
                               .is_whole_word = token.value("single_word", false)};
  if (added.spelling.size() > tokenizing::Vocabulary::longest_spelling) {
    throw InputError("the added token " + excerpt(added.spelling) + " is too long");
  }
  added.pattern = added.after_normalising ? normalizer_({added.spelling}) : added.spelling;
  if (!is_added(added.spelling)) size_ = std::max(size_, Index{added.id} + 1);
  added_.add(std::move(added));
}

void Tokenizer::make_special(Json token) {
  const auto spelling = token.at("content").get<std::string>();
  if (const tokenizing::AddedToken* known = added_.find(spelling)) {
    tokenizing::AddedToken special = *known;
    special.special = true;
    added_.add(std::move(special));
  } else if (const std::optional<Token> id = id_of(spelling)) {
    token.update({{"id", *id}, {"special", true}});
    add_token(token);
  } else if (!spelling.empty()) {
    throw InputError("the special token " + spelling + " is not in the vocabulary");
  }
}

void Tokenizer::add_parsed(const std::string& spelling) {
  if (spelling.empty()) throw InputError("expected a token, found an empty text");
  if (!is_added(spelling)) {
    const std::optional<Token> known = id_of(spelling);
    // A byte-level vocabulary writes a space as a letter, for example.
    if (known && decoder_({spelling}) != spelling) {
      throw InputError("the vocabulary has " + excerpt(spelling) + " as its name for other text");
    }
    add_token({{"content", spelling}, {"id", known ? Index{*known} : size_}, {"special", true}});
  }
  tokenizing::AddedToken parsed = *added_.find(spelling);
  parsed.is_parsed = true;
  added_.add(std::move(parsed));
}

std::optional<Token> Tokenizer::id_of(std::string_view spelling) const {
  const tokenizing::AddedToken* added = added_.find(spelling);
  return added != nullptr ? added->id : model_->vocabulary().id_of(spelling);
}

std::string Tokenizer::spelling_of(Token id) const {
  if (const tokenizing::AddedToken* added = added_.find(id)) return added->spelling;
  const std::string* spelling = model_->vocabulary().spelling_of(id);
  return spelling == nullptr ? "" : *spelling;
}

bool Tokenizer::is_special(Token id) const {
  const tokenizing::AddedToken* added = added_.find(id);
  return added != nullptr && added->special;
}

bool Tokenizer::stays_text(Token id) const { return is_special(id) && !is_parsed(id); }

bool Tokenizer::is_parsed(Token id) const {
  const tokenizing::AddedToken* added = added_.find(id);
  return added != nullptr && added->is_parsed;
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool continues) const {
  using tokenizing::Piece;
  std::vector<Token> ids;
  const auto encode_word = [&](const Piece& word) { model_->encode(word, ids); };
  const auto encode_words = [&](const Piece& rest) {
    pre_tokenizer_.cut({unmarked(std::string(rest.text)), rest.place}, encode_word);
  };
  const Piece whole{text, continues ? Piece::Place::continued : Piece::Place::first};
  added_.cut(whole, false, ids, [&](const Piece& raw) {
    added_.cut({normalizer_(raw), raw.place}, true, ids, encode_words);
  });
  return ids;
}

std::string Tokenizer::decode(std::span<const Token> ids, bool skips_special) const {
  std::vector<std::string> spellings;
  for (const Token id : ids) {
    if (const tokenizing::AddedToken* added = added_.find(id)) {
      if (!skips_special || !added->special) spellings.push_back(added->pattern);
    } else if (const std::string* spelling = model_->vocabulary().spelling_of(id)) {
      spellings.push_back(*spelling);
    }
  }
  return decoder_(std::move(spellings));
}

}  // namespace lockstep
