#pragma once

#include <atomic>
#include <barrier>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "model/core/numbers.hpp"

namespace lockstep {

/// Threads that share the items of a loop with their caller, and sleep between loops.
class Workers {
 public:
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  /// Throws what the lowest failing item threw, as a plain loop would.
  void for_each(Index count, const std::function<void(Index)>& visit);

 private:
  void serve();
  void take_items();

  const std::function<void(Index)>* visit_ = nullptr;
  std::atomic<Index> next_ = 0;
  std::atomic<Index> end_ = 0;  ///< The count, or the lowest item that failed.
  std::mutex failing_;
  std::exception_ptr failure_;
  std::barrier<> meeting_;
  std::vector<std::jthread> threads_;
};

}  // namespace lockstep
