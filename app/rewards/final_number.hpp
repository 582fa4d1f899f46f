#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// The number that a text gives as its result, in a spelling that equal numbers share. It is the
/// one that follows `####`, or else the last in the last `\boxed{}`, or else the last of all. There
/// is none if that one is only a part of an expression. The text must be UTF-8.
std::optional<std::string> final_number_of(std::string_view text);

}  // namespace lockstep
