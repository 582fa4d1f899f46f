#include "io/examples/workers.hpp"

#include <system_error>
#include <utility>

namespace lockstep {

Workers::Workers(int threads) : meeting_(threads) {
  for (int thread = 1; thread < threads; ++thread) {
    try {
      threads_.emplace_back([this] { serve(); });
    } catch (const std::system_error&) {
      meeting_.arrive_and_drop();  // Fewer threads give the same result.
    }
  }
}

Workers::~Workers() {
  visit_ = nullptr;
  meeting_.arrive_and_wait();
}

void Workers::serve() {
  for (meeting_.arrive_and_wait(); visit_ != nullptr; meeting_.arrive_and_wait()) {
    take_items();
    meeting_.arrive_and_wait();
  }
}

void Workers::take_items() {
  for (Index item = next_++; item < end_; item = next_++) {
    try {
      (*visit_)(item);
    } catch (...) {
      const std::lock_guard lock(failing_);
      if (item >= end_) return;
      end_ = item;
      failure_ = std::current_exception();
    }
  }
}

void Workers::for_each(Index count, const std::function<void(Index)>& visit) {
  visit_ = &visit;
  next_ = 0;
  end_ = count;
  meeting_.arrive_and_wait();
  take_items();
  meeting_.arrive_and_wait();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace lockstep
