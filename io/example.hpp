#pragma once

#include <vector>

#include "model/core/batch.hpp"

namespace lockstep {

/// Labels are aligned with the ids, as in transformers. An example to classify has none.
struct Example {
  std::vector<Token> ids;
  std::vector<Token> labels;
  Index first_length = 0;  ///< To classify: the tokens of type 0, which come first.
};

}  // namespace lockstep
