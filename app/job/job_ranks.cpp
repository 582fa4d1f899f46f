#include "app/job/job_ranks.hpp"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <utility>

#include "app/terminal/stop_signals.hpp"

namespace lockstep {
namespace {

std::exception_ptr failure_of(const std::function<void()>& action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

void copy_from_first(const Communicator& ranks, std::span<char> bytes) {
  constexpr std::size_t most_at_once = std::size_t{1} << 22;
  for (std::size_t first = 0; ranks.size() > 1 && first < bytes.size(); first += most_at_once) {
    const std::span<char> part = bytes.subspan(first, std::min(most_at_once, bytes.size() - first));
    if (ranks.rank() == 0) {
      ranks.broadcast({part.begin(), part.end()}, 0);
    } else {
      std::ranges::copy(ranks.broadcast({}, 0), part.begin());
    }
  }
}

}  // namespace

void JobRanks::check(const std::function<void()>& action) const {
  const std::exception_ptr failure = failure_of(action);
  world_.wait_patiently_for_all();
  world_.together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void JobRanks::start_exchange(const char* kind, const std::function<void()>& action) const {
  if (std::exchange(is_exchanging_, true)) throw std::logic_error("an exchange within another");
  check(action);
  // Ranks that see different files may have taken different paths.
  world_.require_same("the data", kind);
}

void JobRanks::together(const std::function<void()>& action) const {
  const std::exception_ptr failure = failure_of(action);
  if (failure && std::exchange(is_exchanging_, false)) std::rethrow_exception(failure);
  check([&] {
    if (failure) std::rethrow_exception(failure);
  });
  world_.require_same("the data", "the end");
}

std::string JobRanks::from_first(const std::function<std::string()>& make) const {
  std::string made;
  start_exchange("from the first", [&] {
    if (!is_first()) return;
    throw_if_stopping();
    made = make();
  });
  made = world_.broadcast(std::move(made), 0);
  is_exchanging_ = false;
  return made;
}

std::vector<std::string> JobRanks::deal(std::vector<std::string> tasks, const Work& work) const {
  start_exchange("a deal", [] {});
  std::vector<std::int64_t> lengths(world_.size());
  std::ranges::transform(tasks, lengths.begin(), [](const auto& task) { return std::ssize(task); });
  world_.sum(lengths);
  std::string own = is_first() ? std::move(tasks.front()) : std::string(lengths[world_.rank()], 0);
  if (!is_first()) world_.transfer(std::as_writable_bytes(std::span(own)), 0, world_.rank());
  for (int to = 1; to < std::ssize(tasks); ++to) {
    std::string task = std::move(tasks[to]);
    world_.transfer(std::as_writable_bytes(std::span(task)), 0, to);
  }
  check([&] {
    if (!own.empty()) own = work(std::move(own));
  });
  std::vector<std::string> results = world_.gather(std::move(own));
  results.resize(tasks.size());
  is_exchanging_ = false;
  return results;
}

SharedBytes JobRanks::share(std::deque<std::string> pieces) const {
  const bool has_neighbours = node_.size() > 1;
  SharedBytes own;
  start_exchange("memory", [&] {
    if (is_first()) own = SharedBytes::of(std::move(pieces), has_neighbours);
  });
  std::int64_t size = std::ssize(own.bytes());
  world_.sum({&size, 1});
  check([&] {
    if (!is_first() && node_.rank() == 0) own = SharedBytes(size, has_neighbours);
  });
  const std::string name = node_.broadcast(own.name(), 0);
  std::optional<SharedBytes> mapped;
  check([&] {
    if (node_.rank() == 0) return;
    mapped = SharedBytes::open(name);
    own = mapped ? mapped.value() : SharedBytes(size, false);
  });
  const Communicator alike = world_.split(mapped ? 1 : 0, world_.rank());
  if (!mapped) copy_from_first(alike, own.bytes());
  check([] {});  // No rank reads what its neighbour is still receiving.
  std::int64_t guests = mapped ? 1 : 0;
  node_.sum({&guests, 1});
  if (mapped || node_.rank() == 0) own.users += static_cast<int>(guests);
  is_exchanging_ = false;
  return own;
}

}  // namespace lockstep
