#pragma once

#include <optional>

#include "app/inputs/model_source.hpp"
#include "io/data/dataset.hpp"

namespace lockstep {

/// Gives each example the number of its class, and returns the names of the classes in order.
std::vector<std::string> assign_classes(const Recipe& recipe, const ModelFolder& source,
                                        Dataset& train, std::optional<Dataset>& eval);

}  // namespace lockstep
