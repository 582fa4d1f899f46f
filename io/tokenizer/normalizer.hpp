#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <string>
#include <vector>

#include "io/tokenizer/piece.hpp"

namespace lockstep::tokenizing {

/// The `normalizer` of a `tokenizer.json`. Each `plain_mark` stays before its character.
class Normalizer {
 public:
  using Step = std::function<std::string(const Piece&)>;

  explicit Normalizer(const nlohmann::json& description);

  std::string operator()(const Piece& piece) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace lockstep::tokenizing
