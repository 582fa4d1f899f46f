#pragma once

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// Shows when the next rank's process has ended, which MPI does not and a plain `srun` ignores.
///
/// Each rank connects to a TCP port of the next. The connection is never accepted and carries
/// nothing, so it breaks only when the kernel closes that port. Where the ranks cannot connect, it
/// never breaks.
class Lifeline {
 public:
  /// Collective.
  explicit Lifeline(const Communicator& world);

  int next_rank() const { return next_rank_; }
  const std::string& next_host() const { return next_host_; }
  /// Does not wait, and is true only once.
  bool has_broken();

 private:
  struct Socket {
    int number = -1;

    Socket() = default;
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket() { close(); }
    void open();
    void close();
  };

  /// Returns the port in network order, or 0.
  std::uint16_t listen(bool locally);
  void connect(const char* host, std::uint16_t port);

  int next_rank_;
  std::string next_host_;
  Socket own_;
  Socket next_;
};

}  // namespace lockstep
