#pragma once

#include <set>

#include "io/checkpoint/manifest.hpp"

namespace lockstep {

/// The `checkpoints` folder of a run. A folder in it is named after its step only while it is
/// complete: it gets that name by a rename, and loses it by one.
class Checkpoints {
 public:
  explicit Checkpoints(const Path& run_folder) : folder_(run_folder / "checkpoints") {}

  /// `path` if it is a checkpoint, or else the newest of the run or the `checkpoints` that it is.
  static Path find(const Path& path);

  /// Newest first.
  std::vector<Index> steps() const;
  Path of_step(Index step) const;
  /// Passes over those that are damaged.
  std::optional<Manifest> newest_manifest() const;
  /// Where a checkpoint is written. A `job`'s own name keeps the last ranks of a killed one out.
  Path partial(Index step, const std::string& job) const;

  /// Adds the manifest to shards that are on the storage device, and renames their folder.
  void publish(const Path& partial, const Manifest& manifest) const;
  /// From now on `keep_newest` leaves that one alone.
  void protect(Index step) { protected_.insert(step); }
  std::vector<Index> deletable_steps() const;
  /// Deletes the others, but for that of the step `spared`.
  void keep_newest(Index count, Index spared = 0) const;
  /// Renames a damaged checkpoint so that it is neither used nor deleted, and returns its new path.
  Path set_aside(Index step) const;
  /// Deletes what killed jobs left half written or half deleted, as far as it can.
  void remove_partials() const;
  Index bytes_of_partials() const;

 private:
  std::vector<std::string> names() const;

  Path folder_;
  std::set<Index> protected_;
};

}  // namespace lockstep
