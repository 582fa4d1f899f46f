#pragma once

#include <optional>
#include <string>

#include "io/system/file.hpp"

namespace lockstep {

struct MemoryLimit {
  Index bytes = 0;
  std::string source;  ///< In words.
};

/// What the processes of this job may use on this node, with the `held_bytes` that they have: the
/// least that is left under a limit of this process's cgroup or of one above it, or the memory that
/// is available if that is less. `root` holds proc and sys.
std::optional<MemoryLimit> node_memory_limit(Index held_bytes, const Path& root = "/");

std::string host_name();

/// The most memory that this process has held.
Index peak_resident_bytes();
/// What it holds now that is neither shared nor a file's.
Index private_resident_bytes();

/// Gives the system back what temporary objects left with the allocator.
void return_free_memory();

struct FileSystem {
  enum class Kind { local, memory, network };
  Kind kind = Kind::local;
  std::string name;  ///< Of any kind but `local`.
  Index free_bytes = 0;

  /// That of a folder, or of its parent if it is not there yet. Empty if neither is.
  static std::optional<FileSystem> of(const Path& folder);
  /// From the type that statfs reports.
  static FileSystem of_type(std::uint32_t type);
};

}  // namespace lockstep
