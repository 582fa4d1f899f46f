#include "io/data_order.hpp"

#include <algorithm>
#include <numeric>

#include "model/core/random.hpp"

namespace lockstep {

DataOrder::DataOrder(Index rows, Index global_batch, bool shuffle, std::uint64_t seed)
    : global_batch_(global_batch), shuffle_(shuffle), seed_(seed), order_(rows) {}

// std::shuffle differs between standard libraries, so the swaps are written out.
void DataOrder::arrange(Index epoch) {
  epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!shuffle_) return;
  const RandomStream stream = RandomStream(seed_).branch(for_data_order).branch(epoch);
  for (std::size_t last = order_.size() - 1; last > 0; --last) {
    std::swap(order_[last], order_[stream.bits(last) % (last + 1)]);
  }
}

std::span<const Index> DataOrder::rows_of(Index step) {
  const Index epoch = (step - 1) / steps_per_epoch();
  if (epoch != epoch_) arrange(epoch);
  const Index first = (step - 1) % steps_per_epoch() * global_batch_;
  return std::span(order_).subspan(first, std::min(global_batch_, std::ssize(order_) - first));
}

}  // namespace lockstep
