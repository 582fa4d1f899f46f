#pragma once

#include <string>
#include <string_view>

namespace lockstep::jinja {

enum class Case { lower, upper, capitalized, title };

/// As Python's methods, but raising a letter that becomes several is refused, unless it is `ß`.
/// The first release had no final sigma, and took all beyond ASCII for letters.
std::string in_case(std::string_view text, Case wanted, bool follows_first_release = false);

/// `islower` and `isupper`.
bool is_in_case(std::string_view text, Case wanted);

}  // namespace lockstep::jinja
