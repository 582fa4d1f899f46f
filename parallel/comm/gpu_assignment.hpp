#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// A GPU that a rank can use.
struct GpuChoice {
  std::string name;   ///< The same for every rank that sees it.
  bool near = false;  ///< Whether it is attached to cores that the rank runs on.
};

/// Gives each rank of a node one of its choices, of which it needs at least one. Ranks get GPUs of
/// their own if there is any way, and near ones first; the rest share the least used. The order of
/// a rank's choices does not matter.
std::vector<std::string> assign_gpus(std::vector<std::vector<GpuChoice>> choices_by_rank);

}  // namespace lockstep
