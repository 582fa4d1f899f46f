#pragma once

#include <utility>

#include "io/chat/text_encoder.hpp"

namespace lockstep::test {

/// The text of an example, with its targets in braces.
inline std::string with_braces(const TextEncoder& encoder, const Example& example) {
  std::string text;
  bool was_target = false;
  for (std::size_t at = 0; at < example.ids.size(); ++at) {
    const bool is_target = example.labels.at(at) != no_target;
    if (is_target != std::exchange(was_target, is_target)) text += is_target ? "{" : "}";
    text += encoder.decode(std::span(example.ids).subspan(at, 1), false);
  }
  return was_target ? text + "}" : text;
}

}  // namespace lockstep::test
