#include "parallel/engine/chunked_blocks.hpp"

namespace lockstep {

/// The steps of one visit.
class ChunkedBlocks::Passes {
 public:
  Passes(const ChunkedBlocks& owner, const Visit& visit)
      : owner_(owner),
        visit_(visit),
        mixer_(*owner.mixer_of(visit.stage)),
        saved_((owner.store_ ? owner.store_->of(visit.stage, visit.place.value_or(0))
                             : owner.recomputed_)
                   .carver()),
        gradients_(owner.gradients_.carver()),
        mixing_(mixer_, mixer_.heads_of(owner.rank_.row_rank(), owner.shape_.chunking.row_ranks),
                owner.shape_.arithmetic.dtype, visit.tokens, saved_,
                owner.shape_.trains ? &gradients_ : nullptr) {}

  bool keeps_saved() const { return owner_.store_ && visit_.place; }

  void half(ChunkHalf::Side side, RowExchange::Legs legs, const Visit::OfChunk& run) const {
    owner_.exchange_.for_each_chunk(
        mixer_, mixing_, visit_.tokens, legs,
        [&](Index round, RowExchange::Rows arrived, RowExchange::Rows leaving) {
          const Extent carried = owner_.carried_.part(round, owner_.shape_.rounds());
          run(round, {side, arrived, leaving, carried.carver(), keeps_saved()});
        });
  }

  void mix(void (Mixer::*pass_of_heads)(Pass, const Mixing&) const) const {
    if (!owner_.rank_.computes() || mixing_.heads().count == 0) return;
    const auto region = owner_.rank_.region("mixing");
    Pass pass = visit_.whole;
    pass.saved = saved_;
    (mixer_.*pass_of_heads)(pass, mixing_);
  }

  void up_to_outputs() const {
    half(ChunkHalf::before_mixing, {.arriving = {}, .leaving = Leg::inputs}, visit_.forward);
    mix(&Mixer::mix);
  }

 private:
  const ChunkedBlocks& owner_;
  const Visit& visit_;
  const Mixer& mixer_;
  Carver saved_, gradients_;
  Mixing mixing_;
};

ChunkedBlocks::ChunkedBlocks(RankContext& rank, const WaveShape& shape, const Stages& stages)
    : rank_(rank), shape_(shape), stages_(stages), exchange_(rank, shape) {
  std::vector<Index> saved;
  Index carried = 0;
  for (int stage = 0; stage < stages.count(); ++stage) {
    const MemoryNeed need = need_of(stage, shape.largest);
    most_.widen(need);
    saved.push_back(need.saved);
    const Unit& unit = rank.model.unit(stages.first_unit(stage));
    carried = std::max(carried, unit.memory_need(shape.of_lane(), shape.arithmetic).carried);
  }
  const auto allocate = [&](Index bytes) {
    return rank.arena.allocate(Tier::device, "activations", bytes);
  };
  if (shape.trains && rank.placement.recompute != Recompute::full) {
    store_.emplace(rank, shape.micro_batches, std::move(saved), rank.placement.homes.activations);
  } else {
    recomputed_ = allocate(most_.saved);
  }
  gradients_ = allocate(shape.trains ? most_.carried : 0);
  carried_ = allocate(shape.rounds() * round_up(carried, page_bytes));
}

const Mixer* ChunkedBlocks::mixer_of(int stage) const {
  const int unit = stages_.first_unit(stage);
  return unit < std::ssize(rank_.model.layers) ? rank_.model.layers[unit]->mixer() : nullptr;
}

MemoryNeed ChunkedBlocks::need_of(int stage, BatchSize size) const {
  const Mixer* mixer = mixer_of(stage);
  if (mixer == nullptr) return {};
  return mixer->owners_need(size, shape_.chunking.row_ranks, shape_.arithmetic);
}

void ChunkedBlocks::forward(const Visit& visit) const {
  const Passes passes(*this, visit);
  passes.up_to_outputs();
  passes.half(ChunkHalf::after_mixing, {.arriving = Leg::outputs, .leaving = {}}, visit.forward);
}

void ChunkedBlocks::backward(const Visit& visit) const {
  const Passes passes(*this, visit);
  const bool repeats = !passes.keeps_saved();
  if (repeats) passes.up_to_outputs();
  passes.half(ChunkHalf::after_mixing, {.arriving = Leg::outputs, .leaving = Leg::output_gradients},
              [&](Index round, const ChunkHalf& half) {
                if (repeats) visit.forward(round, half);
                visit.backward(round, half);
              });
  passes.mix(&Mixer::mix_backward);
  passes.half(ChunkHalf::before_mixing, {.arriving = Leg::input_gradients, .leaving = {}},
              visit.backward);
}

void ChunkedBlocks::count(int stage, bool is_backward, Index micro_batches, Index tokens) const {
  Traffic moved;
  for (const Leg leg : all_legs) {
    const bool is_moved =
        is_backward ? leg != Leg::inputs || !store_ : leg == Leg::inputs || leg == Leg::outputs;
    if (is_moved) moved.add(exchange_.traffic_of(*mixer_of(stage), leg, tokens), micro_batches);
  }
  rank_.copies.count(moved);
}

}  // namespace lockstep
