#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// What a tokenizer's `post_processor` puts around one text, and around a pair.
struct Framing {
  /// Special tokens, or the place of text 0 or 1.
  struct Part {
    std::vector<Token> ids;
    std::optional<int> text;
    int type = 0;
  };
  using Layout = std::vector<Part>;

  explicit Framing(const nlohmann::json& post_processor);

  std::vector<Token> before_text() const;
  std::vector<Token> after_text() const;

  Layout single{{{}, 0, 0}};
  Layout pair{{{}, 0, 0}, {{}, 1, 1}};
};

}  // namespace lockstep
