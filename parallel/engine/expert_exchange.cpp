#include "parallel/engine/expert_exchange.hpp"

#include <algorithm>
#include <numeric>

namespace lockstep {
namespace {

constexpr const char* exchange_name = "the exchange of rows with experts";

std::span<std::byte> bytes_in(const Matrix& dense) {
  return {static_cast<std::byte*>(dense.data),
          static_cast<std::size_t>(dense.rows * dense.columns * size_of(dense.dtype))};
}

}  // namespace

/// One lane of every rank, through one slice.
class ExpertExchange::Round {
 public:
  /// `counts` has the rows for each expert of the slice, one rank after another.
  Round(RankContext& rank, const Buffers& buffers, const ExpertSlice& slice, bool is_backward,
        std::span<const std::int64_t> counts)
      : rank_(rank),
        ranks_(rank.machine().topology.experts.value()),
        buffers_(buffers),
        slice_(slice),
        is_backward_(is_backward),
        counts_(counts) {}

  void run(const Pass* host, const Visitor* own) const {
    if (std::ranges::max(counts_) > 0) {
      for (int distance = 0; distance < ranks_.size(); ++distance) visit(distance, host, own);
    }
    if (own != nullptr) add_results(*own);
  }

 private:
  /// Numbers within the slice.
  std::pair<Index, Index> experts_of(int owner) const {
    const Index each = slice_.experts_for_each(ranks_.size());
    return {std::min(owner * each, slice_.count()), std::min((owner + 1) * each, slice_.count())};
  }

  Index rows(int source, Index first, Index end) const {
    const auto of_source = counts_.subspan(source * slice_.count());
    return std::reduce(of_source.begin() + first, of_source.begin() + end);
  }

  /// This rank's rows for an owner, gathered, and the places for what comes back.
  ExpertRows leaving_for(int owner, const Visitor* own) const {
    const auto [first, end] = experts_of(owner);
    const Index count = rows(ranks_.rank(), first, end);
    if (count == 0) return {};
    const Routing& routing = *own->pass.routing;
    const Index start = routing.starts[slice_.first() + first];
    ExpertRows leaving = buffers_.leaving.part(0, count);
    leaving.result = buffers_.results.row_range(start, count);
    leaving.weights = routing.weights.row_range(start, count);
    leaving.d_weights = routing.d_weights.row_range(start, count);
    ExpertSlice::gather(own->pass, start, is_backward_ ? own->stream : Matrix{}, leaving);
    return leaving;
  }

  void compute(const Pass* host, int source, const ExpertRows& all) const {
    const auto [first, end] = experts_of(ranks_.rank());
    if (host == nullptr) return;
    const auto rows_of = [&](Index number) {
      const Index own = number - slice_.first();
      return rows(source, own, own + 1);
    };
    Index start = 0;
    for (const auto& run : slice_.runs(*host, slice_.first() + first, slice_.first() + end,
                                       buffers_.most_rows_at_once, rows_of)) {
      const ExpertRows own = all.part(start, run.group.rows());
      is_backward_ ? run.group.backward(*host, own) : run.group.forward(*host, own);
      start += run.group.rows();
    }
  }

  void send(int distance, const ExpertRows& sent, const ExpertRows& received,
            const std::vector<Matrix ExpertRows::*>& parts) const {
    Traffic moved;
    std::vector<Parcel> out;
    std::vector<Parcel> in;
    for (const auto part : parts) {
      moved.add({.sent = std::ssize(bytes_in(sent.*part)), .messages = 1});
      if ((sent.*part).rows > 0) out.push_back({ranks_.rank_after(distance), bytes_in(sent.*part)});
      if ((received.*part).rows > 0)
        in.push_back({ranks_.rank_after(-distance), bytes_in(received.*part)});
    }
    rank_.exchange(
        exchange_name,
        [&] { rank_.machine().collectives.exchange(out, in, Between::expert_ranks); }, moved);
  }

  void visit(int distance, const Pass* host, const Visitor* own) const {
    const ExpertRows leaving = leaving_for(ranks_.rank_after(distance), own);
    const int source = ranks_.rank_after(-distance);
    if (distance == 0) return compute(host, source, leaving);
    const auto [first, end] = experts_of(ranks_.rank());
    const ExpertRows visiting = buffers_.visiting.part(0, rows(source, first, end));
    using Rows = ExpertRows;
    send(distance, leaving, visiting,
         is_backward_ ? std::vector{&Rows::input, &Rows::d_output, &Rows::weights}
                      : std::vector{&Rows::input});
    compute(host, source, visiting);
    send(-distance, visiting, leaving,
         is_backward_ ? std::vector{&Rows::result, &Rows::d_weights} : std::vector{&Rows::result});
  }

  void add_results(const Visitor& own) const {
    const Routing& routing = *own.pass.routing;
    if (is_backward_) slice_.begin_backward(own.pass);
    for (Index turn = 0; turn < slice_.count(); ++turn) {
      const Index number = slice_.first() + (is_backward_ ? slice_.count() - 1 - turn : turn);
      const Matrix result =
          buffers_.results.row_range(routing.starts[number], routing.rows_of(number));
      if (result.rows == 0) continue;
      is_backward_ ? ExpertSlice::add_gradients(own.pass, number, result)
                   : ExpertSlice::add_outputs(own.pass, number, result, own.stream);
    }
  }

  RankContext& rank_;
  const Communicator& ranks_;
  const Buffers& buffers_;
  const ExpertSlice& slice_;
  bool is_backward_;
  std::span<const std::int64_t> counts_;
};

ExpertExchange::ExpertExchange(RankContext& rank, const WaveShape& shape)
    : rank_(rank), wave_(shape) {
  Carver counter;
  carve(counter);
  memory_ = rank.arena.allocate(Tier::device, "transfer buffers", counter.used());
}

ExpertExchange::Buffers ExpertExchange::carve(Carver& memory) const {
  const Workload& work = rank_.work;
  const RoutingShape& shape = work.model.routing.value();
  const DType result_type = work.arithmetic().product_type();
  // All tokens may choose all that they can of one rank's experts.
  const Index rows = wave_.of_lane().tokens *
                     std::min(shape.chosen, ceil_div(shape.experts, rank_.placement.expert_ranks));
  Buffers buffers;
  buffers.most_rows_at_once = wave_.of_lane().tokens;
  for (ExpertRows* each : {&buffers.leaving, &buffers.visiting}) {
    each->input = memory.matrix(work.dtype, rows, shape.hidden);
    if (wave_.trains) each->d_output = memory.matrix(work.dtype, rows, shape.hidden);
  }
  buffers.visiting.result = memory.matrix(result_type, rows, shape.hidden);
  buffers.visiting.weights = memory.matrix(DType::fp32, rows, 1);
  buffers.visiting.d_weights = memory.matrix(DType::fp32, rows, 1);
  buffers.results = memory.matrix(result_type, wave_.of_lane().tokens * shape.chosen, shape.hidden);
  return buffers;
}

void ExpertExchange::run(const ExpertSlice& slice, bool is_backward, const Pass* host,
                         std::span<const Visitor> lanes) {
  const Communicator& ranks = rank_.machine().topology.experts.value();
  const Index of_lane = ranks.size() * slice.count();
  std::vector<std::int64_t> counts(wave_.lanes() * of_lane);
  for (Index lane = 0; lane < std::ssize(lanes); ++lane) {
    for (Index number = 0; number < slice.count(); ++number) {
      counts[lane * of_lane + ranks.rank() * slice.count() + number] =
          lanes[lane].pass.routing->rows_of(slice.first() + number);
    }
  }
  rank_.exchange(exchange_name, [&] { ranks.sum(counts); }, {});

  Carver memory = memory_.carver();
  const Buffers buffers = carve(memory);
  for (Index lane = 0; lane < wave_.lanes(); ++lane) {
    Round(rank_, buffers, slice, is_backward, std::span(counts).subspan(lane * of_lane, of_lane))
        .run(host, lane < std::ssize(lanes) ? &lanes[lane] : nullptr);
  }
}

void ExpertExchange::count(const ExpertSlice& slice, bool is_backward, Index lanes, Index tokens) {
  const Workload& work = rank_.work;
  const RoutingShape& shape = work.model.routing.value();
  const Index ranks = rank_.placement.expert_ranks;
  const Index rows = tokens * shape.chosen * slice.count() / shape.experts * (ranks - 1) / ranks;
  const Index element_bytes =
      (is_backward ? 2 : 1) * size_of(work.dtype) + size_of(work.arithmetic().product_type());
  rank_.copies.count({.sent = rows * shape.hidden * element_bytes,
                      .messages = lanes * (ranks - 1) * (is_backward ? 5 : 2)});
}

}  // namespace lockstep
