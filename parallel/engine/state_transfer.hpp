#pragma once

#include <deque>

#include "parallel/engine/optimizer.hpp"

namespace lockstep {

/// A `state` is one of the optimizer's `state_names`. Several threads call these at once, with
/// page-aligned memory and with a `first` on a block boundary.
using StateSource =
    std::function<void(std::string_view state, TensorId, Index first, std::span<float>)>;
using StateSink =
    std::function<void(std::string_view state, TensorId, Index first, std::span<const float>)>;

struct StateOutput {
  std::function<void()> open;
  StateSink write;
  std::function<void()> close;
};

/// Moves a rank's training state between its homes on any tier and a checkpoint, through a ring of
/// buffers on the host. Nothing here communicates.
///
/// The state does not change between two updates, so a save needs no snapshot: it runs beside the
/// next step, whose update waits until the last chunk has been `copied` into the ring.
class StateTransfer {
 public:
  StateTransfer(RankContext& rank, WeightStore& weights, Optimizer& optimizer);

  /// Ranks that hold the same shard each save a part of it.
  std::vector<Piece> saved_pieces() const;
  /// Starts once the update in progress is complete. The save before must be finished.
  void start_save(StateOutput output);
  const Event& copied() const { return copies_.end(); }
  bool is_saved() const { return saved_.is_reached(); }
  /// Waits for the save, and throws its first failure.
  void finish_save();

  /// Reads this rank's shard and nothing else.
  void restore(const StateSource& source);

 private:
  /// A chunk of one state, and its buffer.
  struct Load {
    std::size_t state;
    Chunk chunk;
    std::size_t slot;
  };

  Chunk saved_part(GroupId group) const;
  std::vector<Load> loads(const std::function<Chunk(GroupId)>& part_of) const;
  const std::string& state_of(const Load& load) const {
    return optimizer_.state_names()[load.state];
  }
  /// Whether the compute weights must be made from it too.
  bool is_separate_master(const Load& load) const;
  Extent home_of(const Load& load) const;
  Extent buffer_of(const Load& load) const;
  /// A copy out of the buffer would cost about as much as the reading itself.
  bool is_read_in_place(const Load& load) const;
  void read(const StateSource& source, const Load& load, const Extent& place) const;
  /// A failure is kept instead of thrown, and the tasks after it do nothing.
  void unless_failed(const std::function<void()>& task);
  Event submit(Stream& stream, std::function<void()> task, const Event& after);
  Stream& next_file_stream();
  std::exception_ptr take_failure();

  RankContext& rank_;
  WeightStore& weights_;
  Optimizer& optimizer_;
  Index chunk_elements_;
  Index slots_;
  Extent ring_;
  Mover mover_;
  StateOutput output_;
  Event saved_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::size_t file_tasks_ = 0;
  std::deque<Stream> file_streams_;
  Stream copies_;
};

}  // namespace lockstep
