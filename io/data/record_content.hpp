#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/data/record_shape.hpp"
#include "io/tokenizer/text_encoder.hpp"

namespace lockstep {

/// What a record says, before any tokenizer sees it. Its shape tells which members are set.
struct RecordContent {
  RecordShape shape;
  std::string text = {};  ///< Or an instruction.
  /// The other text of a pair, or an instruction's output.
  std::optional<std::string> second = {};
  std::string input = {};
  std::string system = {};
  std::vector<Message> messages = {};  ///< Of a chat or an exchange, and an instruction's history.
  Example tokens = {};
  std::string label = {};

  static RecordContent read(const Fields& fields, const RecordFormat& format, Purpose purpose);
};

}  // namespace lockstep
