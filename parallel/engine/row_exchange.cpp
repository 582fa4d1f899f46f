#include "parallel/engine/row_exchange.hpp"

#include <algorithm>

namespace lockstep {
namespace {

void add_parcels(std::vector<Parcel>& parcels, int peer, const LegRows& rows) {
  for (const Matrix& matrix : rows.matrices) {
    const auto bytes =
        static_cast<std::size_t>(matrix.rows * matrix.columns * size_of(matrix.dtype));
    if (bytes > 0) parcels.push_back({peer, {static_cast<std::byte*>(matrix.data), bytes}});
  }
}

}  // namespace

/// One leg of one round. This rank's chunk uses the rows of its own heads where they lie.
class RowExchange::Transfer {
 public:
  Transfer() = default;
  Transfer(const RowExchange& exchange, const Mixer& mixer, const Mixing& own, Leg leg,
           Index tokens, Index round, Carver buffer)
      : to_heads_(leads_to_heads(leg)) {
    const Chunking& chunking = exchange.shape_.chunking;
    const int self = exchange.rank_.row_rank();
    const Index own_tokens = chunking.chunk(tokens, round, self).count;
    for (int peer = 0; peer < chunking.row_ranks; ++peer) {
      const auto [first, count] = chunking.chunk(tokens, round, peer);
      LegRows rows = own.rows(leg).row_range(first, count);
      if (peer != self) {
        add_parcels(at_heads_, peer, rows);
        rows = mixer.carve(buffer, leg, mixer.heads_of(peer, chunking.row_ranks),
                           exchange.shape_.arithmetic.dtype, own_tokens);
        add_parcels(at_chunk_, peer, rows);
      }
      if (rows.heads.count > 0) by_owner_.push_back(std::move(rows));
    }
  }

  Rows rows() const { return by_owner_; }
  void start(RankContext& rank) {
    end_ = to_heads_ ? rank.exchange_in_row(at_chunk_, at_heads_)
                     : rank.exchange_in_row(at_heads_, at_chunk_);
  }
  void finish(const RankContext& rank) const { rank.wait(end_, Awaited::rows); }

 private:
  bool to_heads_ = false;
  std::vector<LegRows> by_owner_;
  std::vector<Parcel> at_chunk_, at_heads_;
  Event end_;
};

RowExchange::RowExchange(RankContext& rank, const WaveShape& shape) : rank_(rank), shape_(shape) {
  Index arriving = 0;
  Index leaving = 0;
  for (const auto& layer : rank.model.layers) {
    if (layer->mixer() == nullptr || shape.chunking.row_ranks == 1) continue;
    for (const Leg leg : std::span(all_legs).first(shape.trains ? all_legs.size() : 2)) {
      Index& most = leads_to_heads(leg) ? leaving : arriving;
      most = std::max(most, buffer_bytes(*layer->mixer(), leg));
    }
  }
  for (Index round = 0; round < std::min<Index>(2, shape.rounds()); ++round) {
    arriving_[round] = rank.arena.allocate(Tier::device, "transfer buffers", arriving);
    leaving_[round] = rank.arena.allocate(Tier::device, "transfer buffers", leaving);
  }
}

Index RowExchange::buffer_bytes(const Mixer& mixer, Leg leg) const {
  const int ranks = shape_.chunking.row_ranks;
  Index of_owner = 0;
  for (const HeadRange heads : mixer.distinct_ranges(ranks)) {
    Carver counter;
    mixer.carve(counter, leg, heads, shape_.arithmetic.dtype, shape_.of_lane().tokens);
    of_owner = std::max(of_owner, counter.used());
  }
  return of_owner * std::min<Index>(ranks - 1, mixer.heads());
}

Traffic RowExchange::traffic_of(const Mixer& mixer, Leg leg, Index tokens) const {
  const Chunking& chunking = shape_.chunking;
  const Index own_tokens = chunking.most_own_tokens(tokens);
  const auto add = [&](Traffic& moved, int owner, Index its_tokens, Index chunks) {
    Carver counter;
    const LegRows rows = mixer.carve(counter, leg, mixer.heads_of(owner, chunking.row_ranks),
                                     shape_.arithmetic.dtype, its_tokens);
    moved.add({.sent = rows.bytes(),
               .sent_in_row = rows.bytes(),
               .messages = chunks * std::ssize(rows.matrices)});
  };
  Traffic moved;
  const Index rounds = chunking.rounds(tokens);
  if (leads_to_heads(leg)) {
    for (int owner = 1; owner < chunking.row_ranks; ++owner) add(moved, owner, own_tokens, rounds);
  } else {
    add(moved, 0, tokens - own_tokens, chunking.chunks(tokens) - rounds);
  }
  return moved;
}

void RowExchange::for_each_chunk(const Mixer& mixer, const Mixing& own, Index tokens, Legs legs,
                                 const Work& work) const {
  const Index rounds = shape_.chunking.rounds(tokens);
  const auto transfer = [&](const std::optional<Leg>& leg, Index round, const auto& buffers) {
    if (!leg || round == rounds) return Transfer();
    return Transfer(*this, mixer, own, leg.value(), tokens, round, buffers[round % 2].carver());
  };
  std::array<Transfer, 2> arriving;
  std::array<Transfer, 2> leaving;
  (arriving[0] = transfer(legs.arriving, 0, arriving_)).start(rank_);
  for (Index round = 0; round < rounds; ++round) {
    (arriving[1 - round % 2] = transfer(legs.arriving, round + 1, arriving_)).start(rank_);
    const Transfer& in = arriving[round % 2];
    Transfer& out = leaving[round % 2];
    in.finish(rank_);
    out.finish(rank_);
    out = transfer(legs.leaving, round, leaving_);
    if (rank_.computes() && shape_.chunking.chunk(tokens, round, rank_.row_rank()).count > 0)
      work(round, in.rows(), out.rows());
    out.start(rank_);
  }
  for (const Transfer& out : leaving) out.finish(rank_);
}

}  // namespace lockstep
