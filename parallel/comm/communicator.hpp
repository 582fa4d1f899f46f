#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/core/errors.hpp"
#include "model/core/numbers.hpp"

namespace lockstep {

/// An error that every rank throws at the same point, so the job can end in good order with one
/// message. Any other exception must end the job through `MpiSession::abort`.
class AgreedError : public Error {
 public:
  using Error::Error;
};

/// Bytes for another rank, or room for some from it.
struct Parcel {
  int peer;
  std::span<std::byte> bytes;
};

/// A group of ranks, and operations on host memory. Calls block, sleeping rather than spinning so
/// that a waiting thread leaves its core to one that computes. One thread may call at a time.
class Communicator {
 public:
  int rank() const { return rank_; }
  int size() const { return size_; }
  /// In a ring. The distance may be negative, but must be under the size.
  int rank_after(int distance) const { return (rank_ + size_ + distance) % size_; }

  /// The ranks that pass the same `colour`, in the order of `key`.
  Communicator split(int colour, int key) const;
  /// The ranks that share this rank's memory.
  Communicator node() const;

  /// Adds up `values` over all ranks, modulo 2^64, in place.
  void sum(std::span<std::int64_t> values) const;
  /// The same as `sum`, and faster for many values.
  void sum_by_parts(std::span<std::int64_t> values) const;
  /// The lowest `value` of any rank.
  std::int64_t lowest(std::int64_t value) const;
  /// Adds up `size()` equal parts over all ranks; each rank gets the sum of its own part, in place.
  void sum_own_part(std::span<std::int64_t> parts) const;
  /// Fills the others of `size()` equal parts from the ranks that own them.
  void gather_parts(std::span<std::byte> parts) const;
  /// Copies `bytes` from one rank to another; no other rank calls it.
  void transfer(std::span<std::byte> bytes, int from, int to) const;
  /// All at once. The parcels between two ranks must match in their order and sizes.
  void exchange(std::span<const Parcel> sent, std::span<const Parcel> received) const;
  std::string broadcast(std::string text, int root) const;
  /// The texts of all ranks on rank 0, and none elsewhere.
  std::vector<std::string> gather(std::string own) const;
  /// Whether it is true on any rank.
  bool any(bool own) const { return lowest(own ? 0 : 1) == 0; }
  /// For a wait that may be long. It costs almost no CPU time, but may end a little late.
  void wait_patiently_for_all() const;

  /// Runs `action`, which must not communicate, on every rank. If it throws anywhere, every rank
  /// throws the first such rank's error as an AgreedError.
  void together(const std::function<void()>& action) const;

  /// Runs `action` on the ranks that take part, which may communicate among themselves. The others
  /// wait, and throw any AgreedError that it throws.
  void on_participants(bool takes_part, const std::function<void()>& action) const;

  /// Refuses, on all ranks, an input that is not the same everywhere.
  void require_same(const std::string& what, const std::string& own) const;

  /// For how long the calling thread has waited in all these calls so far.
  static double seconds_waited();

  /// Like `together`, and returns this rank's result.
  template <class Make>
  auto make_together(const Make& make) const {
    std::optional<decltype(make())> result;
    together([&] { result.emplace(make()); });
    return *std::move(result);
  }

 private:
  friend class MpiSession;
  struct Handle;
  explicit Communicator(std::shared_ptr<Handle> handle);

  std::shared_ptr<Handle> handle_;
  int rank_ = 0;
  int size_ = 1;
};

/// Starts MPI and stops it again; one per process. It must outlive every Communicator.
class MpiSession {
 public:
  MpiSession();
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;
  ~MpiSession();

  Communicator world() const;

  /// Whoever calls MPI holds this, which lets the watchdog call it beside one other thread.
  static std::recursive_mutex& turn();
  /// Locks `turn`, unless that takes over a second.
  static bool try_to_get_turn();
  /// Ends all ranks now.
  [[noreturn]] static void abort(ExitCode code);
  static std::string library_version();
};

}  // namespace lockstep
