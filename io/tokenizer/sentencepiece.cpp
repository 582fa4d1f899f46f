#include <sentencepiece_processor.h>

#include "io/text/text.hpp"
#include "io/tokenizer/word_model.hpp"
#include "model/core/errors.hpp"

namespace lockstep::tokenizing {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

std::unique_ptr<Processor> load_processor(const std::string& contents) {
  auto processor = std::make_unique<Processor>();
  if (!processor->LoadFromSerializedProto(contents).ok()) {
    throw InputError("expected a SentencePiece model, found a file that its library cannot read");
  }
  return processor;
}

Vocabulary pieces_of(const Processor& processor) {
  Vocabulary vocabulary;
  for (Token id = 0; id < processor.GetPieceSize(); ++id) {
    require_utf8(processor.IdToPiece(id));
    vocabulary.add(processor.IdToPiece(id), id);
  }
  return vocabulary;
}

class SentencePiece final : public WordModel {
 public:
  SentencePiece(std::unique_ptr<Processor> prefixing, std::unique_ptr<Processor> plain,
                Piece::Prefix prefix)
      : WordModel(pieces_of(*prefixing)),
        prefixing_(std::move(prefixing)),
        plain_(std::move(plain)),
        prefix_(prefix),
        keeps_spaces_(!plain_->EncodeAsIds(" ").empty()) {}

  void encode(const Piece& word, std::vector<Token>& ids) const override {
    // As in transformers, a text that starts with a space gets no second one. A model that trims
    // the text gets that space back as its prefix.
    const bool has_space = word.text.starts_with(' ') || word.text.starts_with(metaspace);
    const bool adds_prefix = has_space ? !keeps_spaces_ : word.takes(prefix_);
    std::vector<int> found;
    const auto status = (adds_prefix ? prefixing_ : plain_)->Encode(word.text, &found);
    if (!status.ok()) throw InputError("SentencePiece failed: " + status.ToString());
    ids.insert(ids.end(), found.begin(), found.end());
  }

  std::vector<Token> control_tokens() const override {
    std::vector<Token> ids;
    for (Token id = 0; id < plain_->GetPieceSize(); ++id) {
      if (plain_->IsControl(id) || plain_->IsUnknown(id)) ids.push_back(id);
    }
    return ids;
  }

 private:
  std::unique_ptr<Processor> prefixing_;
  std::unique_ptr<Processor> plain_;
  Piece::Prefix prefix_;
  bool keeps_spaces_;
};

}  // namespace

WordModelPointer read_sentencepiece(const std::string& contents, Piece::Prefix prefix) {
  // The library has no switch for the prefix, but protocol buffers merge when they are joined. This
  // one says `normalizer_spec { add_dummy_prefix: false }`.
  const std::string no_prefix("\x1a\x02\x18\x00", 4);
  auto prefixing = load_processor(contents);
  return std::make_unique<SentencePiece>(std::move(prefixing), load_processor(contents + no_prefix),
                                         prefix);
}

}  // namespace lockstep::tokenizing
