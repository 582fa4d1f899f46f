#pragma once

#include <array>

#include "parallel/engine/rank_context.hpp"

namespace lockstep {

/// Brings the operands of updates to the tier where those run. Operands that live elsewhere pass
/// through in chunks: one is read and one written while a third is updated.
class OperandStream {
 public:
  enum class Use { read, written, updated };
  struct Operand {
    Extent shard;  ///< It may be empty.
    Use use;
  };
  struct Job {
    GroupId group;
    std::vector<Operand> operands;
  };
  /// By operand, where a chunk's part of it lies.
  using Places = std::vector<Extent>;
  /// Starts something that waits for an event, and returns its end.
  using Task = std::function<Event(const Chunk&, const Places&, const Event& after)>;

  /// It has room for any of these `jobs`.
  OperandStream(RankContext& rank, Tier site, const std::vector<Job>& jobs);

  Index longest_chunk() const { return longest_chunk_; }
  /// Starts `update` on each chunk, in order, and `pass_on` beside the writing of its results. The
  /// updates must end in their order. Returns when the last results are at home.
  Event run(const Job& job, const Task& update, const Task& pass_on = {});
  const Event& end() const { return writes_.end(); }

 private:
  struct Stage {
    Extent memory;
    Event busy;
  };

  bool is_staged(const Operand& operand) const {
    return operand.shard.bytes > 0 && operand.shard.tier != site_;
  }
  Index chunk_elements(const Job& job) const;
  Places places_of(const Job& job, const Chunk& chunk, const Stage& stage) const;
  /// Of the staged operands that are not only `left_out`, from their homes to the stage.
  std::vector<Copy> copies_of(const Job& job, const Chunk& chunk, const Stage& stage,
                              Use left_out) const;

  RankContext& rank_;
  Tier site_;
  Index longest_chunk_ = 0;
  std::array<Stage, 3> stages_;
  std::size_t started_chunks_ = 0;
  Channel reads_;
  Channel writes_;
};

}  // namespace lockstep
