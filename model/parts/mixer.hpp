#pragma once

#include <array>
#include <span>
#include <vector>

#include "model/parts/sublayer.hpp"

// A micro-batch that is cut into chunks passes a mixer in three steps. Each chunk is projected,
// each head mixes all tokens, and each chunk takes the result back. Between the steps rows are
// only copied, so any owner of a chunk or of a head computes the same bits.
namespace lockstep {

/// Consecutive heads of a mixer.
struct HeadRange {
  Index first = 0;
  Index count = 0;

  Index end() const { return first + count; }
  /// One of so many near-equal parts. Some are empty if there are fewer heads than parts.
  HeadRange part(Index number, Index parts) const {
    const Index start = count * number / parts;
    return {first + start, count * (number + 1) / parts - start};
  }
};

/// What is copied between chunks and heads, in the order of a step.
enum class Leg { inputs, outputs, output_gradients, input_gradients };
inline constexpr std::array all_legs{Leg::inputs, Leg::outputs, Leg::output_gradients,
                                     Leg::input_gradients};
inline bool leads_to_heads(Leg leg) { return leg == Leg::inputs || leg == Leg::output_gradients; }

/// The part of a leg that belongs to some heads: dense matrices with a row for each token.
struct LegRows {
  HeadRange heads;
  std::vector<Matrix> matrices;

  LegRows row_range(Index first, Index count) const;
  Index bytes() const;
};

/// The half of a block's work on a chunk that lies on one side of the mixing.
struct ChunkHalf {
  enum Side { before_mixing, after_mixing };

  Side side;
  /// By owner that has heads, in their order: what has come for this half, and room for what it
  /// sends.
  std::span<const LegRows> arrived, leaving;
  Carver carried;            ///< `MemoryNeed::carried`. It lasts until the block is done.
  bool keeps_saved = false;  ///< Or else `Pass::saved` lasts only for this half.
};

inline bool includes(const Pass& pass, ChunkHalf::Side side) {
  return pass.half == nullptr || pass.half->side == side;
}

/// These two copy a chunk's output or its gradient, which has equally wide heads side by side.
void receive_output(const Pass& pass, const Matrix& output);
void send_output_gradient(const Pass& pass, const Matrix& gradient);

/// Where a mixer puts the values of a micro-batch or of a chunk.
struct MixerMemory {
  Carver &saved, &scratch;
  /// For what the first half leaves for later, and for what the backward pass of the second half
  /// leaves for that of the first.
  Carver &lasting, &carried;

  /// For what the mixing reads and writes. With chunks, the heads' owners keep that.
  Carver& of_mixing(const Arithmetic& arithmetic) const {
    return arithmetic.is_chunked ? scratch : saved;
  }

  /// Calls `carve` with a pass's memory, which it advances.
  template <class Carve>
  static auto of(Pass& pass, const Carve& carve) {
    if (pass.half == nullptr) return carve({pass.saved, pass.scratch, pass.saved, pass.scratch});
    Carver carried = pass.half->carried;
    return carve(
        {pass.saved, pass.scratch, pass.half->keeps_saved ? pass.saved : carried, carried});
  }

  /// Enough for `carve`, whether or not saved values are kept.
  template <class Carve>
  static MemoryNeed need(const Arithmetic& arithmetic, const Carve& carve) {
    Carver saved;
    Carver scratch;
    Carver lasting;
    Carver carried;
    carve({saved, scratch, lasting, arithmetic.is_chunked ? carried : scratch});
    return {.saved = saved.used() + lasting.used(),
            .scratch = scratch.used(),
            .carried = arithmetic.is_chunked ? carried.used() + lasting.used() : 0};
  }
};

class Mixer;

/// All tokens of a micro-batch, for the heads of one owner.
class Mixing {
 public:
  /// It leaves the rest of `saved` for the mixer. Without `gradients` it has only two legs.
  Mixing(const Mixer& mixer, HeadRange own, DType dtype, Index tokens, Carver& saved,
         Carver* gradients);

  HeadRange heads() const { return legs_.front().heads; }
  const LegRows& rows(Leg leg) const { return legs_[static_cast<std::size_t>(leg)]; }
  const Matrix& operator()(Leg leg, std::size_t which = 0) const {
    return rows(leg).matrices[which];
  }

 private:
  std::array<LegRows, all_legs.size()> legs_;
};

/// A sublayer that lets tokens see each other. Given a `Pass::half`, `forward` and `backward` do
/// only that half, and read only the matrices that belong to it.
class Mixer : public Sublayer {
 public:
  struct Columns {
    DType dtype;
    Index count;
  };

  virtual Index heads() const = 0;
  /// Ranges of equal length need the same memory if they start a multiple of this apart.
  virtual Index head_period() const { return 1; }
  /// The matrices of a leg. The first of the input gradients is like the one of the output's
  /// gradient, whose memory it takes.
  virtual std::vector<Columns> columns(Leg leg, HeadRange own, DType dtype) const = 0;
  /// Beside the legs.
  virtual MemoryNeed mixing_need(BatchSize size, HeadRange own, Arithmetic arithmetic) const = 0;

  /// These get the whole micro-batch, and at least one head.
  virtual void mix(Pass pass, const Mixing& mixing) const = 0;
  virtual void mix_backward(Pass pass, const Mixing& mixing) const = 0;

  HeadRange heads_of(int owner, int owners) const {
    return HeadRange{0, heads()}.part(owner, owners);
  }
  /// One of each kind that so many owners have.
  std::vector<HeadRange> distinct_ranges(int owners) const;
  LegRows carve(Carver& memory, Leg leg, HeadRange own, DType dtype, Index tokens) const;
  /// The most that any of so many owners needs. The legs of the gradients count as `carried`.
  MemoryNeed owners_need(BatchSize size, int owners, Arithmetic arithmetic) const;
};

}  // namespace lockstep
