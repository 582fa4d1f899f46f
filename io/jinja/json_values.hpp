#pragma once

#include "io/jinja/value.hpp"
#include "io/text/json.hpp"

namespace lockstep::jinja {

/// What Python's `json.loads` gives: keys keep their order, and null is none. Texts and keys may
/// hold a `plain_mark`.
Value value_of(const OrderedJson& json);

}  // namespace lockstep::jinja
