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

void DataOrder::continue_from(Index step, DataPosition position) {
  origin_step_ = step;
  origin_ = position;
}

DataPosition DataOrder::position_after(Index step) const {
  const Index steps = step - origin_step_;
  const Index beyond = steps - ceil_div(rows_ - origin_.row, global_batch_);
  if (beyond < 0) return {origin_.epoch, origin_.row + steps * global_batch_};
  return {origin_.epoch + 1 + beyond / steps_per_epoch(),
          beyond % steps_per_epoch() * global_batch_};
}

double DataOrder::epochs_after(Index step) const {
  const auto [epoch, row] = position_after(step);
  const Index steps = epoch * steps_per_epoch() + row / global_batch_;
  return static_cast<double>(steps) / static_cast<double>(steps_per_epoch());
}

std::span<const Index> DataOrder::rows_of(Index step) {
  const auto [epoch, first] = position_after(step - 1);
  const Index count = std::min(global_batch_, rows_ - first);
  if (is_listed_) {
    if (epoch != epoch_) arrange(epoch);
    return std::span(order_).subspan(first, count);
  }
  const Permutation shuffled(rows_, stream_of_epoch(seed_, epoch));
  order_.resize(count);
  for (Index at = 0; at < count; ++at) order_[at] = shuffle_ ? shuffled(first + at) : first + at;
  return order_;
}

}  // namespace lockstep
