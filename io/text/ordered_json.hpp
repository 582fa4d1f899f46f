#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/text/json.hpp"

namespace lockstep {

/// As `parse_json` and `parse_object`. The library's own parser takes quadratic time to keep order.
OrderedJson parse_ordered_json(std::string_view text, Index first_line = 1);
OrderedJson parse_ordered_object(std::string_view text, Index first_line = 1);
/// Each number with a fraction or an exponent becomes the string that spells it.
OrderedJson parse_with_spelled_floats(std::string_view text);

using JsonMembers = std::vector<std::pair<std::string, OrderedJson>>;
/// As in Python, a name that comes twice has its first place and its last value.
OrderedJson object_of(JsonMembers members);

/// With the spaces that Python's `json.dumps` puts after commas and colons.
std::string spaced_json(const OrderedJson& value);

}  // namespace lockstep
