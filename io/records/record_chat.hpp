#pragma once

#include <optional>
#include <string>

#include "io/chat/chat.hpp"
#include "io/records/fields.hpp"
#include "io/records/record_shape.hpp"

namespace lockstep {

/// The chat that a record holds as turns, as a prompt with its answer, or as an instruction.
// NOLINTNEXTLINE(bugprone-exception-escape): the null JSON that it starts with cannot throw
struct RecordChat {
  /// The parts of a lone question, which Alpaca's template words in its own way.
  struct Instruction {
    std::string text;
    std::string input;
    std::string system;
  };

  Chat chat = {};
  std::optional<Instruction> instruction = {};  ///< It stands for all turns before the answer.

  static RecordChat read(const Fields& record, const RecordShape& shape, Purpose purpose,
                         bool follows_first_release);
};

}  // namespace lockstep
