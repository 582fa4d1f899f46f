#include "offload/team.hpp"

#include <atomic>

namespace lockstep {

Team::Team(int threads) : helpers_(threads - 1) {
  // A limit on threads must show now, not in the middle of a run.
  for (Stream& helper : helpers_) helper.submit([] {});
}

void Team::run(Index count, const std::function<void(Index)>& task) {
  std::atomic<Index> next = 0;
  std::once_flag first;
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      for (Index index = next++; index < count; index = next++) task(index);
    } catch (...) {
      std::call_once(first, [&] { failure = std::current_exception(); });
    }
  };
  const Index helping = std::min(std::ssize(helpers_), count - 1);
  for (Index i = 0; i < helping; ++i) helpers_[i].submit(work);
  work();
  for (Index i = 0; i < helping; ++i) helpers_[i].end().wait();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lockstep
