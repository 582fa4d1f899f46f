#pragma once

#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// Such as "a model's folder (/data/llama)", if the file lies at any depth in the folder of a run,
/// a checkpoint, a model or an adapter, or in the Hugging Face cache. Links count at both of their
/// ends. Empty for any other file.
std::string foreign_folder_around(const Path& file);

}  // namespace lockstep
