#pragma once

#include <deque>

#include "parallel/engine/optimizer.hpp"

namespace lockstep {

/// These take a state of a piece of a tensor; its offset has no meaning here. Several threads call
/// them at once, and the memory of an fp32 state is page-aligned.
using StateSource = std::function<void(const State&, const Piece&, std::span<std::byte>)>;
using StateSink = std::function<void(const State&, const Piece&, std::span<const std::byte>)>;

struct StateOutput {
  std::function<void()> open;
  StateSink write;
  std::function<void()> close;
};

/// Moves a rank's training state between its homes on any tier and a checkpoint. What the host
/// cannot address passes through a ring of buffers. Nothing here communicates.
///
/// The state does not change between two updates, so a save needs no snapshot: it runs beside the
/// next step, whose update waits until the last chunk has been `copied` into the ring or the file.
class StateTransfer {
 public:
  StateTransfer(RankContext& rank, WeightStore& weights, Optimizer& optimizer);

  /// Ranks that hold the same shard each save a part of it.
  std::vector<Piece> saved_pieces() const;
  /// Starts once the update in progress is complete. The save before must be finished.
  void start_save(StateOutput output);
  const Event& copied() const { return copied_; }
  bool is_saved() const { return saved_.is_reached(); }
  /// Waits for the save, and throws its first failure.
  void finish_save();

  /// Reads this rank's shard and nothing else.
  void restore(const StateSource& source);

 private:
  /// A chunk of one state.
  struct Load {
    std::size_t state;
    Chunk chunk;
  };

  Chunk saved_part(GroupId group) const;
  std::vector<Load> loads(const std::function<Chunk(GroupId)>& part_of) const;
  const State& state_of(const Load& load) const {
    return rank_.states[load.chunk.group][load.state];
  }
  /// Whether the compute weights must be made from it too.
  bool is_separate_master(const Load& load) const;
  Extent home_of(const Load& load) const;
  Extent buffer_of(const Load& load, std::size_t number) const;
  bool is_addressable(const Load& load) const;
  Event start_writing(const Load& load, const Extent& place, const Event& after);
  void save_through_ring(const std::vector<Load>& all, const Event& opened);
  void save_in_place(const std::vector<Load>& all, const Event& opened);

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
  Event copied_;
  Event saved_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::size_t file_tasks_ = 0;
  std::deque<Stream> file_streams_;
  Stream copies_;
};

}  // namespace lockstep
