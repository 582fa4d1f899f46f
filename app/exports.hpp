#pragma once

#include <functional>

#include "io/checkpoint/reader.hpp"
#include "io/model_folder.hpp"

namespace lockstep {

/// Gives an export all master weights of a checkpoint, and checks them.
void copy_weights(
    CheckpointReader& checkpoint, ModelExport& model,
    const std::function<void()>& now_and_then = [] {});

}  // namespace lockstep
