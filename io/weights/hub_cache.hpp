#pragma once

#include <string>

#include "io/system/file.hpp"

namespace lockstep {

/// `name` if it is a folder, else the model of that name in the local Hugging Face cache. The
/// `revision` is a branch, tag or commit; empty is the main branch.
Path find_model(const std::string& name, const std::string& revision = "");

/// The main branch of a data set in that cache, or its latest revision, or else no path.
Path dataset_snapshot(const std::string& name);

/// Where huggingface_hub keeps downloads, and where the datasets library keeps its Arrow files.
Path hub_cache();
Path datasets_cache();

}  // namespace lockstep
