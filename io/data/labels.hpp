#pragma once

#include <string>
#include <vector>

#include "io/data/example_source.hpp"

namespace lockstep {

/// The distinct names in order: by value if all are whole numbers.
std::vector<std::string> sorted_labels(const std::vector<SeenLabel>& seen);

/// Refuses a label such as "n/a", or a word among numbers, which would become a class of its own.
void refuse_stray_labels(const std::vector<SeenLabel>& seen);

/// Its place among `names`. Where no name is a number, the data may also give that place itself.
Token class_of(const SeenLabel& label, const std::vector<std::string>& names);

}  // namespace lockstep
