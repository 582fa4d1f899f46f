#pragma once

#include <string_view>

namespace lockstep::tokenizing {

/// A stretch of text on its way through a tokenizer.
struct Piece {
  /// Decides whether it gets the space that SentencePiece's vocabularies expect before a word.
  enum class Place {
    first,      ///< At the start of the text.
    later,      ///< After an added token, or after a cut that the tokenizer made.
    continued,  ///< Where the caller cut the text, perhaps within a word.
  };
  enum class Prefix { always, first, never };

  std::string_view text;
  Place place = Place::first;

  Piece part(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), begin == 0 ? place : Place::later};
  }

  bool takes(Prefix prefix) const {
    return prefix == Prefix::always ? place != Place::continued
                                    : prefix == Prefix::first && place == Place::first;
  }
};

/// How those vocabularies write a space.
inline constexpr std::string_view metaspace = "\u2581";

}  // namespace lockstep::tokenizing
