#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <vector>

#include "io/tokenizer/piece.hpp"

namespace lockstep::tokenizing {

/// The `pre_tokenizer` of a `tokenizer.json`, which cuts text into words.
class PreTokenizer {
 public:
  using Sink = std::function<void(const Piece&)>;
  using Step = std::function<void(const Piece&, const Sink&)>;

  explicit PreTokenizer(const nlohmann::json& description);

  /// Hands over the words in order, spelled as in the vocabulary. None is empty.
  void cut(const Piece& text, const Sink& take_word) const { run(0, text, take_word); }

 private:
  void add_step(const nlohmann::json& step);
  void add_byte_level(const nlohmann::json& step);
  void add_metaspace(const nlohmann::json& step);
  void run(std::size_t step, const Piece& piece, const Sink& take_word) const;

  std::vector<Step> steps_;
};

}  // namespace lockstep::tokenizing
