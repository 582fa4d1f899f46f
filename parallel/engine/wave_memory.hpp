#pragma once

#include <optional>
#include <span>

#include "parallel/engine/chunked_blocks.hpp"
#include "parallel/engine/routing_store.hpp"
#include "parallel/engine/saved_activations.hpp"

namespace lockstep {

/// One of this rank's chunks, and the memory that is its own in every unit.
struct Lane {
  Index number = 0;
  Extent staging;
  Extent gradient;
  Extent shared, shared_gradient;
  DeviceBatch batch = {};
};

/// A whole micro-batch of a wave.
struct StagedBatch {
  Index place = 0;
  Extent staging;
  Extent losses;  ///< Zeros for the targets of other ranks' chunks.
  DeviceBatch batch = {};
  const MicroBatch* on_host = nullptr;
  std::span<const Lane> lanes = {};  ///< By round.
};

struct Wave {
  std::span<const StagedBatch> batches;
  std::span<const Lane> lanes;  ///< Those of all its micro-batches.
};

/// The micro-batches of a wave and their activations, by stage.
class WaveMemory {
 public:
  /// It uses `spare_scratch` in place of its own if that is large enough.
  WaveMemory(RankContext& rank, const WaveShape& given_shape, const Extent& spare_scratch);
  WaveMemory(const WaveMemory&) = delete;
  WaveMemory& operator=(const WaveMemory&) = delete;

  const WaveShape shape;
  const Stages stages;

  /// It takes the place of the wave before.
  Wave stage(std::span<const MicroBatch* const> batches);
  /// In a dry run: a wave of so many micro-batches of one size.
  Wave pretend(Index count, BatchSize size);

  /// Waits until a stage's forward pass may write.
  void open(int stage);
  /// After that pass, if a backward pass will come.
  void release(Wave wave, int stage);
  void prefetch(int stage);
  void acquire(int stage);

  /// Gives a pass its memory. With no backward pass to come, all lanes use the saved memory of the
  /// first, which fits any chunk.
  void lend(const Lane& lane, int unit, bool trains, Pass& pass);
  Matrix input_of(int unit, const Lane& lane) const { return stream_before(stages.of(unit), lane); }
  Matrix output_of(int unit, const Lane& lane) const {
    return stream_before(stages.of(unit) + 1, lane);
  }
  /// With the planes of the unit's input or of its output, whichever are more.
  Matrix gradient_of(int unit, const Lane& lane) const;

  bool keeps_saved() { return saved_.store() != nullptr; }
  const Extent& scratch() const { return scratch_; }
  RoutingStore& routings() { return routings_; }
  /// Null without chunks.
  const ChunkedBlocks* chunked_blocks() const { return chunked_ ? &*chunked_ : nullptr; }
  const std::vector<Extent>& room_for_totals() const { return saved_.room_for_totals(); }

 private:
  void lay_out_lanes();
  /// Gives a micro-batch its lanes from `next` on, each after `fill` with its tokens.
  void take_lanes(StagedBatch& staged, Index& next,
                  const std::function<void(Lane&, Chunking::Range)>& fill);
  /// Calls `visit` with each store but that of the stages' inputs.
  template <class Visit>
  void for_each_store(const Visit& visit);
  Matrix stream(const Extent& memory, const Lane& lane, Index planes) const;
  Matrix stream_before(int stage, const Lane& lane) const {
    return stream(inputs_.of(stage, lane.number), lane, stages.input_planes(stage));
  }

  RankContext& rank_;
  ActivationStore inputs_;
  SavedActivations saved_;
  RoutingStore routings_;
  std::optional<ChunkedBlocks> chunked_;
  std::vector<StagedBatch> batches_;
  Lane all_lanes_;  ///< It has the memory of them all.
  std::vector<Lane> lanes_;
  Extent scratch_;
};

}  // namespace lockstep
