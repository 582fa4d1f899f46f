#pragma once

#include "app/inputs/model_source.hpp"
#include "io/data/dataset.hpp"

namespace lockstep {

/// The names of the classes, in order.
std::vector<std::string> choose_labels(const Recipe& recipe, const ModelFolder& source,
                                       const Dataset& train);

}  // namespace lockstep
