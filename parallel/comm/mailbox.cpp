#include "parallel/comm/mailbox.hpp"

#include <mpi.h>

#include <list>

namespace lockstep {

struct Mailbox::State {
  struct Outgoing {
    Note note;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  std::list<Outgoing> outgoing;
  std::vector<std::int64_t> sent;  ///< By receiver.
  std::int64_t received = 0;
};

Mailbox::Mailbox() : state_(std::make_unique<State>()) {
  const std::lock_guard turn(MpiSession::turn());
  MPI_Comm_dup(MPI_COMM_WORLD, &state_->comm);
  MPI_Comm_rank(state_->comm, &state_->rank);
  int size = 0;
  MPI_Comm_size(state_->comm, &size);
  state_->sent.resize(size);
}

Mailbox::~Mailbox() {
  const std::lock_guard turn(MpiSession::turn());
  MPI_Comm_free(&state_->comm);
}

bool Mailbox::send(int to, int kind, std::string_view text) {
  if (!MpiSession::try_to_get_turn()) return false;
  const std::lock_guard turn(MpiSession::turn(), std::adopt_lock);
  auto& [note, request] = state_->outgoing.emplace_back(State::Outgoing{{state_->rank, kind}});
  text.copy(note.text.data(), note.text.size() - 1);
  MPI_Isend(&note, sizeof note, MPI_BYTE, to, 0, state_->comm, &request);
  ++state_->sent[to];
  return true;
}

std::optional<Mailbox::Note> Mailbox::receive() {
  if (!MpiSession::try_to_get_turn()) return std::nullopt;
  const std::lock_guard turn(MpiSession::turn(), std::adopt_lock);
  state_->outgoing.remove_if([](State::Outgoing& each) {
    int done = 0;
    MPI_Test(&each.request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  });
  // A probe that finds nothing makes progress only afterwards, so the second may find something.
  int found = 0;
  for (int probe = 0; probe < 2 && found == 0; ++probe) {
    MPI_Iprobe(MPI_ANY_SOURCE, 0, state_->comm, &found, MPI_STATUS_IGNORE);
  }
  if (found == 0) return std::nullopt;
  Note note;
  MPI_Recv(&note, sizeof note, MPI_BYTE, MPI_ANY_SOURCE, 0, state_->comm, MPI_STATUS_IGNORE);
  ++state_->received;
  return note;
}

void Mailbox::drain(const Communicator& world) {
  world.sum(state_->sent);
  while (state_->received < state_->sent[state_->rank] || !state_->outgoing.empty()) receive();
}

}  // namespace lockstep
