#pragma once

#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// `name` if it is a folder, else the model of that name in the local Hugging Face cache. The
/// `revision` is a branch, tag or commit; empty is the main branch.
Path find_model(const std::string& name, const std::string& revision = "");

}  // namespace lockstep
