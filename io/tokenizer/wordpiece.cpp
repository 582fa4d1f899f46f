#include <algorithm>

#include "io/text/json.hpp"
#include "io/text/unicode.hpp"
#include "io/tokenizer/word_model.hpp"

namespace lockstep::tokenizing {
namespace {

class WordPiece final : public WordModel {
 public:
  explicit WordPiece(const Json& model)
      : WordModel(Vocabulary(model.at("vocab"))),
        most_characters_(model.value("max_input_chars_per_word", 100)) {
    const std::string unknown = model.value("unk_token", "[UNK]");
    const std::optional<Token> unknown_id = vocabulary().id_of(unknown);
    if (!unknown_id) throw InputError("the token " + unknown + " is not in the vocabulary");
    unknown_ = *unknown_id;
    const std::string prefix = model.value("continuing_subword_prefix", "##");
    for (const auto& [spelling, id] : vocabulary()) {
      longest_ = std::max(longest_, spelling.size());
      if (spelling.starts_with(prefix)) continuations_.add(spelling.substr(prefix.size()), id);
    }
  }

  /// Takes the longest token again and again. A word that cannot be spelled is unknown as a whole.
  void encode(const Piece& word, std::vector<Token>& ids) const override {
    Index characters = 0;
    unicode::for_each_character(word.text, [&](const unicode::Character&) { ++characters; });
    if (characters > most_characters_) return ids.push_back(unknown_);

    const std::size_t first = ids.size();
    for (std::string_view rest = word.text; !rest.empty();) {
      const Vocabulary& candidates = ids.size() == first ? vocabulary() : continuations_;
      std::size_t length = std::min(rest.size(), longest_);
      std::optional<Token> id;
      while (length > 0 && !(id = candidates.id_of(rest.substr(0, length)))) --length;
      if (!id) {
        ids.resize(first);
        return ids.push_back(unknown_);
      }
      ids.push_back(*id);
      rest.remove_prefix(length);
    }
  }

 private:
  Index most_characters_;
  Token unknown_ = 0;
  Vocabulary continuations_;  ///< The tokens for the inside of a word, without their prefix.
  std::size_t longest_ = 0;
};

}  // namespace

WordModelPointer read_wordpiece(const Json& model) { return std::make_unique<WordPiece>(model); }

}  // namespace lockstep::tokenizing
