#pragma once

#include <array>
#include <memory>
#include <optional>

#include "parallel/comm/communicator.hpp"

namespace lockstep {

/// Short notes between any two ranks of the job, which get through while collectives are stuck. One
/// thread may use it beside the one that uses communicators.
class Mailbox {
 public:
  struct Note {
    int from = 0;
    int kind = 0;
    std::array<char, 56> text = {};
  };

  /// Collective.
  Mailbox();
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  /// These never wait for another rank. They fail while a thread is stuck inside MPI.
  bool send(int to, int kind, std::string_view text = {});
  std::optional<Note> receive();

  /// Collective. Takes in the notes that are still on their way, as MPI requires before its end.
  void drain(const Communicator& world);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
