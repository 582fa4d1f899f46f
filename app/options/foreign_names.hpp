#pragma once

#include "app/options/option.hpp"

namespace lockstep {

/// An option that Lockstep does not have.
struct ForeignOption {
  std::string typed;
  std::string name;  ///< In lower case, and with dashes between its words only.
  std::string value;
};

/// If the first is another trainer's, says what to give in the place of each, on the command line
/// or `in_file`.
std::optional<std::string> translate_foreign(const std::vector<ForeignOption>& unknown,
                                             const OptionList& declared, bool in_file);

}  // namespace lockstep
