#pragma once

#include <future>

#include "app/terminal/progress_bar.hpp"
#include "io/checkpoint/checkpoints.hpp"
#include "io/checkpoint/shard_writer.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

/// A checkpoint that could not be written, which says nothing against the state itself.
class WriteFailure : public AgreedError {
 public:
  using AgreedError::AgreedError;
};

/// Takes a job's checkpoints from the engine to their published folders, one at a time. Each rank
/// writes its shard in the background; when all have, rank 0 publishes in the background too.
class Saver {
 public:
  /// Only rank 0's `manifest`, `files`, `keep` and calls matter.
  struct Setup {
    Checkpoints checkpoints;
    Manifest manifest;  ///< Less its progress, shards and states; with all the model's tensors.
    SmallFiles files = {};
    Index keep = 0;  ///< 0 keeps all.
    std::function<void()> before_publishing = [] {};
    std::function<void(const std::string&)> report = [](const std::string&) {};
    /// The step of a checkpoint that `keep` does not delete; 0 for none.
    std::function<Index()> spared = [] { return Index{0}; };
  };

  /// Collective.
  Saver(const Communicator& world, Engine& engine, Setup setup);

  /// Does not communicate, so an update may be in progress. The save before must be `published`:
  /// this one could take the room on the disk that its manifest needs.
  /// A checkpoint that `is_suspect` never takes the place of an older one.
  void start(const Progress& progress, bool is_suspect = false);
  /// The shards of a step are published only if their checksums add up to its digest.
  void expect_digest(Index step, std::uint64_t digest);

  /// These are collective, and throw on all ranks if a save has failed.
  enum class Until { now, published };
  void advance(Until until);

 private:
  struct Save {
    Progress progress;
    std::shared_ptr<ShardWriter> writer;
    std::shared_ptr<ProgressBar> bar;
    bool is_suspect = false;
    std::optional<std::uint64_t> digest = {};
  };

  void hand_over(Save save);
  void publish(const Save& save, const std::vector<std::string>& shards, Index spared) const;
  void collect_publication(bool waits);

  const Communicator& world_;
  Engine& engine_;
  std::vector<Index> stored_numbers_;   ///< By TensorId: its number among the trained tensors.
  std::shared_ptr<const Setup> setup_;  ///< A save that is cut short may outlive the Saver.
  std::string job_;
  std::optional<Save> writing_;
  std::pair<Index, std::uint64_t> last_digest_{};
  std::future<void> publication_;
};

}  // namespace lockstep
