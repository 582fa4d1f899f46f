#pragma once

#include "io/checkpoint/checkpoints.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

struct Resumed {
  Manifest manifest;
  /// The newer checkpoints, by step, and what is wrong with each.
  std::vector<std::pair<Index, std::string>> damaged;
};

/// Collective. Like `restore_newest`, for one checkpoint, whose damage is an error.
Manifest restore_checkpoint(const Communicator& world, Engine& engine,
                            const std::vector<TensorSpec>& tensors, const Path& folder,
                            const std::function<void(const Manifest&)>& accept);

/// Collective. Restores the newest checkpoint that is whole, and changes no file. Empty if there
/// are none at all; an error if all are damaged. `accept` may throw to refuse one before it is
/// read. Frozen tensors are left as they are.
std::optional<Resumed> restore_newest(const Communicator& world, Engine& engine,
                                      const std::vector<TensorSpec>& tensors,
                                      const Checkpoints& checkpoints,
                                      const std::function<void(const Manifest&)>& accept);

}  // namespace lockstep
