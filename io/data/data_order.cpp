#include "io/data/data_order.hpp"

#include <algorithm>
#include <numeric>

#include "io/data/permutation.hpp"

namespace lockstep {
namespace {

RandomStream stream_of_epoch(std::uint64_t seed, Index epoch) {
  return RandomStream(seed).branch(for_data_order).branch(epoch);
}

}  // namespace

DataOrder::DataOrder(Index rows, Index global_batch, bool shuffle, std::uint64_t seed,
                     bool is_listed)
    : rows_(rows),
      global_batch_(global_batch),
      shuffle_(shuffle),
      seed_(seed),
      is_listed_(is_listed),
      order_(is_listed ? rows : 0) {}

DataOrder::DataOrder(std::shared_ptr<const Mixture> mixture, const std::vector<Index>& source_rows,
                     Index global_batch, bool shuffle, std::uint64_t seed)
    : DataOrder(0, global_batch, shuffle, seed, false) {
  mixture_ = std::move(mixture);
  for (const Index rows : source_rows) {
    sources_.push_back({rows_, rows});
    rows_ += rows;
  }
}

// std::shuffle differs between standard libraries, so the swaps are written out.
void DataOrder::arrange(Index epoch) {
  epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!shuffle_) return;
  const RandomStream stream = stream_of_epoch(seed_, epoch);
  for (std::size_t last = order_.size() - 1; last > 0; --last) {
    std::swap(order_[last], order_[stream.bits(last) % (last + 1)]);
  }
}

void DataOrder::continue_from(Index step, const DataPosition& position) {
  origin_step_ = step;
  origin_ = position;
  if (position.drawn.size() != sources_.size()) return;
  const Index draw = position.epoch * rows_ + position.row;
  for (Index source = 0; source < std::ssize(sources_); ++source) {
    sources_[source].lead = position.drawn[source] - mixture_->turns_before(draw, source);
  }
}

DataPosition DataOrder::position_after(Index step) const {
  const auto [epoch, row] = place_after(step);
  DataPosition position{epoch, row, std::vector<Index>(sources_.size())};
  for (Index source = 0; source < std::ssize(sources_); ++source) {
    position.drawn[source] = drawn_before(epoch * rows_ + row, source);
  }
  return position;
}

std::pair<Index, Index> DataOrder::place_after(Index step) const {
  const Index steps = step - origin_step_;
  const Index beyond = steps - ceil_div(rows_ - origin_.row, global_batch_);
  if (beyond < 0) return {origin_.epoch, origin_.row + steps * global_batch_};
  return {origin_.epoch + 1 + beyond / steps_per_epoch(),
          beyond % steps_per_epoch() * global_batch_};
}

double DataOrder::epochs_after(Index step) const {
  const auto [epoch, row] = place_after(step);
  const Index steps = epoch * steps_per_epoch() + row / global_batch_;
  return static_cast<double>(steps) / static_cast<double>(steps_per_epoch());
}

std::span<const Index> DataOrder::rows_of(Index step) {
  const auto [epoch, first] = place_after(step - 1);
  const Index count = std::min(global_batch_, rows_ - first);
  if (is_listed_) {
    if (epoch != epoch_) arrange(epoch);
    return std::span(order_).subspan(first, count);
  }
  order_.resize(count);
  if (mixture_) {
    for (Index at = 0; at < count; ++at) order_[at] = mixed_row(epoch * rows_ + first + at);
    return order_;
  }
  const Permutation shuffled(rows_, stream_of_epoch(seed_, epoch));
  for (Index at = 0; at < count; ++at) order_[at] = shuffle_ ? shuffled(first + at) : first + at;
  return order_;
}

Index DataOrder::drawn_before(Index draw, Index source) const {
  return mixture_->turns_before(draw, source) + sources_[source].lead;
}

Index DataOrder::mixed_row(Index draw) const {
  const Index source = mixture_->source_of(draw);
  const Source& own = sources_[source];
  const Index drawn = drawn_before(draw, source);
  const Permutation shuffled(own.rows, stream_of_epoch(seed_, drawn / own.rows).branch(source));
  return own.first_row + (shuffle_ ? shuffled(drawn % own.rows) : drawn % own.rows);
}

}  // namespace lockstep
