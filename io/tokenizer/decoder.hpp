#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <string>
#include <vector>

namespace lockstep::tokenizing {

/// The `decoder` of a `tokenizer.json`, which turns the spellings of tokens back into text.
class Decoder {
 public:
  using Spellings = std::vector<std::string>;
  using Step = std::function<void(Spellings&)>;

  explicit Decoder(const nlohmann::json& description);

  std::string operator()(Spellings tokens) const;

 private:
  std::vector<Step> steps_;
};

/// Removes the spaces that WordPiece leaves before punctuation and within English contractions.
std::string tidied(std::string text);

}  // namespace lockstep::tokenizing
