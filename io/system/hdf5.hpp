#pragma once

#include <cstdint>
#include <stdexcept>

namespace lockstep::hdf5 {

/// Call it before MPI starts, or a parallel HDF5 would call MPI from the thread that first uses it.
/// HDF5 is not thread-safe: one thread at a time may use it.
void start();

/// Its message is the cause alone; the caller knows the file.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Passes on what a call of the library returned, unless that is a failure.
std::int64_t check(std::int64_t result);

/// Owns an identifier of any kind.
class Handle {
 public:
  explicit Handle(std::int64_t id) : id_(check(id)) {}
  Handle(Handle&& other) noexcept;
  Handle& operator=(Handle&&) = delete;
  ~Handle();

  operator std::int64_t() const { return id_; }
  /// Unlike the destructor, it reports a failure to write.
  void close();

 private:
  std::int64_t id_;
};

}  // namespace lockstep::hdf5
