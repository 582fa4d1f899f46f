#pragma once

#include "app/inputs/inputs.hpp"

namespace lockstep {

/// An adapter on its base. An empty `base_model` is the one that the adapter names, and an empty
/// `quantize` means as it was trained.
Inputs inputs_of_adapter(const Path& adapter, const std::string& base_model,
                         const std::string& quantize);

}  // namespace lockstep
