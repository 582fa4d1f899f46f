#include "parallel/comm/communicator.hpp"

#include <ftw.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "offload/timeline.hpp"
#include "parallel/comm/launch_task.hpp"
#include "parallel/comm/pmix.hpp"
#include "parallel/comm/watchdog.hpp"

namespace lockstep {
namespace {

// MPI counts are 32-bit, and a piece that fits the cache is added while it is still there.
constexpr std::size_t piece_bytes = std::size_t{1} << 21;

constexpr std::chrono::microseconds shortest_sleep{20};

thread_local double seconds_in_requests = 0;

template <class T, class Body>
void for_each_piece(std::size_t count, const Body& body) {
  constexpr std::size_t piece = piece_bytes / sizeof(T);
  for (std::size_t first = 0; first < count; first += piece) {
    body(first, static_cast<int>(std::min(piece, count - first)));
  }
}

/// The operations of one collective. MPI's default error handler ends the job, so calls return only
/// on success.
class Requests {
 public:
  explicit Requests(const char* name) : watch_(name), traced_(name, "mpi") {}

  /// Takes a non-blocking call of MPI, and all its arguments but the request.
  template <class... Arguments>
  void start(const auto& call, Arguments... arguments) {
    const std::lock_guard turn(MpiSession::turn());
    call(arguments..., &requests_.emplace_back());
  }

  // MPI makes progress only while it is polled.
  void wait(std::chrono::microseconds longest_sleep = shortest_sleep) {
    using Clock = std::chrono::steady_clock;
    const auto start = Clock::now();
    while (!are_done()) {
      const Clock::duration waited = Clock::now() - start;
      if (waited <= std::chrono::microseconds(50)) continue;
      std::this_thread::sleep_for(
          std::clamp<Clock::duration>(waited / 16, shortest_sleep, longest_sleep));
    }
    requests_.clear();
    seconds_in_requests += seconds_since(start);
  }

 private:
  bool are_done() {
    const std::lock_guard turn(MpiSession::turn());
    int done = 0;
    MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
    return done != 0;
  }

  InCollective watch_;
  Traced traced_;
  std::vector<MPI_Request> requests_;
};

/// A blocking call keeps the watchdog from MPI, so it starts only once all ranks have come.
void split_when_all_are_here(MPI_Comm comm, const std::function<void()>& split) {
  Requests requests("the forming of groups");
  requests.start(MPI_Ibarrier, comm);
  requests.wait();
  const std::lock_guard turn(MpiSession::turn());
  split();
}

/// A message crashes a rank that Open MPI has not set up yet, so MPI_Init ends with a fence. But in
/// a job of fewer nodes than Slurm's TreeWidth, only a fence with data waits for the other nodes.
void wait_until_all_nodes_have_started() {
  pmix::fence_with_data([] {
    // MPI makes progress only while it is polled.
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  });
}

/// While it lasts, TMPDIR names a new folder, which then goes with all that is in it.
class PassingTemporaryFolder {
 public:
  PassingTemporaryFolder() {
    if (const char* named = std::getenv("TMPDIR")) before_ = named;
    std::string name =
        (before_.value_or("").empty() ? "/tmp" : before_.value_or("")) + "/lockstep-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) return;
    folder_ = name;
    setenv("TMPDIR", folder_.c_str(), 1);
  }
  PassingTemporaryFolder(const PassingTemporaryFolder&) = delete;
  PassingTemporaryFolder& operator=(const PassingTemporaryFolder&) = delete;
  ~PassingTemporaryFolder() {
    if (folder_.empty()) return;
    before_ ? setenv("TMPDIR", before_->c_str(), 1) : unsetenv("TMPDIR");
    const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) {
      return std::remove(path);
    };
    nftw(folder_.c_str(), remove_entry, 8, FTW_DEPTH | FTW_PHYS);
  }

 private:
  std::optional<std::string> before_;
  std::string folder_;
};

}  // namespace

struct Communicator::Handle {
  MPI_Comm comm = MPI_COMM_NULL;

  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    const std::lock_guard turn(MpiSession::turn());
    MPI_Comm_free(&comm);
  }
};

Communicator::Communicator(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {
  const std::lock_guard turn(MpiSession::turn());
  MPI_Comm_rank(handle_->comm, &rank_);
  MPI_Comm_size(handle_->comm, &size_);
}

Communicator Communicator::split(int colour, int key) const {
  auto part = std::make_shared<Handle>();
  split_when_all_are_here(handle_->comm,
                          [&] { MPI_Comm_split(handle_->comm, colour, key, &part->comm); });
  return Communicator(part);
}

Communicator Communicator::node() const {
  auto part = std::make_shared<Handle>();
  split_when_all_are_here(handle_->comm, [&] {
    MPI_Comm_split_type(handle_->comm, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part->comm);
  });
  return Communicator(part);
}

double Communicator::seconds_waited() { return seconds_in_requests; }

void Communicator::sum(std::span<std::int64_t> values) const {
  if (size_ == 1) return;
  Requests requests("the all-reduce of counts and checksums");
  for_each_piece<std::int64_t>(values.size(), [&](std::size_t first, int count) {
    requests.start(MPI_Iallreduce, MPI_IN_PLACE, &values[first], count, MPI_UINT64_T, MPI_SUM,
                   handle_->comm);
    requests.wait();
  });
}

// Open MPI's non-blocking all-reduce may be a tree, in which one rank does all the adding.
void Communicator::sum_by_parts(std::span<std::int64_t> values) const {
  if (size_ == 1) return;
  const std::span<std::int64_t> parts = values.first(values.size() / size_ * size_);
  sum_own_part(parts);
  gather_parts(std::as_writable_bytes(parts));
  sum(values.subspan(parts.size()));
}

std::int64_t Communicator::lowest(std::int64_t value) const {
  Requests requests("the agreement on a lowest value");
  requests.start(MPI_Iallreduce, MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN, handle_->comm);
  requests.wait();
  return value;
}

// Direct exchanges move the same bytes as a ring, and are faster than Open MPI's reduce-scatter.
// A send is posted just before the receive that it faces. In any other order, over TCP, a rank's
// go-ahead to its peer queues behind its own data, and the two take turns.
void Communicator::sum_own_part(std::span<std::int64_t> parts) const {
  const std::size_t part = parts.size() / size_;
  std::vector<std::int64_t> received(std::min(part, piece_bytes / sizeof(std::int64_t)));
  Requests requests("a reduce-scatter");
  for (int distance = 1; distance < size_; ++distance) {
    const int to = (rank_ + distance) % size_;
    const int from = (rank_ + size_ - distance) % size_;
    for_each_piece<std::int64_t>(part, [&](std::size_t first, int count) {
      requests.start(MPI_Isend, &parts[to * part + first], count, MPI_INT64_T, to, 0,
                     handle_->comm);
      requests.start(MPI_Irecv, received.data(), count, MPI_INT64_T, from, 0, handle_->comm);
      requests.wait();
      std::int64_t* own = &parts[rank_ * part + first];
      for (int i = 0; i < count; ++i) own[i] += received[i];
    });
  }
}

void Communicator::gather_parts(std::span<std::byte> parts) const {
  const std::size_t part = parts.size() / size_;
  Requests requests("a gather");
  for (int distance = 1; distance < size_; ++distance) {
    const int to = (rank_ + distance) % size_;
    const int from = (rank_ + size_ - distance) % size_;
    for_each_piece<std::byte>(part, [&](std::size_t first, int count) {
      requests.start(MPI_Isend, &parts[rank_ * part + first], count, MPI_BYTE, to, 0,
                     handle_->comm);
    });
    for_each_piece<std::byte>(part, [&](std::size_t first, int count) {
      requests.start(MPI_Irecv, &parts[from * part + first], count, MPI_BYTE, from, 0,
                     handle_->comm);
    });
  }
  requests.wait();
}

void Communicator::transfer(std::span<std::byte> bytes, int from, int to) const {
  if (from == to) return;
  Requests requests("a transfer");
  for_each_piece<std::byte>(bytes.size(), [&](std::size_t first, int count) {
    if (rank_ == from) {
      requests.start(MPI_Isend, &bytes[first], count, MPI_BYTE, to, 0, handle_->comm);
    } else {
      requests.start(MPI_Irecv, &bytes[first], count, MPI_BYTE, from, 0, handle_->comm);
    }
  });
  requests.wait();
}

void Communicator::exchange(std::span<const Parcel> sent, std::span<const Parcel> received) const {
  Requests requests("an exchange of rows");
  const auto start = [&](const auto& call, std::span<const Parcel> parcels) {
    for (const Parcel& parcel : parcels) {
      for_each_piece<std::byte>(parcel.bytes.size(), [&](std::size_t first, int count) {
        requests.start(call, &parcel.bytes[first], count, MPI_BYTE, parcel.peer, 0, handle_->comm);
      });
    }
  };
  start(MPI_Isend, sent);
  start(MPI_Irecv, received);
  requests.wait();
}

std::string Communicator::broadcast(std::string text, int root) const {
  std::int64_t length = rank_ == root ? std::ssize(text) : 0;
  sum({&length, 1});
  text.resize(length);
  Requests requests("a broadcast");
  for_each_piece<char>(text.size(), [&](std::size_t first, int count) {
    requests.start(MPI_Ibcast, &text[first], count, MPI_CHAR, root, handle_->comm);
  });
  requests.wait();
  return text;
}

std::vector<std::string> Communicator::gather(std::string own) const {
  std::vector<std::int64_t> lengths(size_);
  lengths[rank_] = std::ssize(own);
  sum(lengths);
  if (rank_ != 0) {
    transfer(std::as_writable_bytes(std::span(own)), rank_, 0);
    return {};
  }
  std::vector<std::string> all{std::move(own)};
  for (int from = 1; from < size_; ++from) {
    transfer(std::as_writable_bytes(std::span(all.emplace_back(lengths[from], 0))), from, 0);
  }
  return all;
}

void Communicator::wait_patiently_for_all() const {
  Requests requests("the wait for other ranks");
  requests.start(MPI_Ibarrier, handle_->comm);
  requests.wait(std::chrono::milliseconds(10));
}

void Communicator::together(const std::function<void()>& action) const {
  struct Outcome {
    int rank;  // The lowest that failed, by MPI_MINLOC.
    int code;
  };
  Outcome outcome{size_, 0};
  std::string message;
  try {
    action();
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const Error*>(&error);
    outcome = {rank_, static_cast<int>(known != nullptr ? known->code() : ExitCode::failed)};
    message = error.what();
  }
  Requests requests("the check for errors");
  requests.start(MPI_Iallreduce, MPI_IN_PLACE, &outcome, 1, MPI_2INT, MPI_MINLOC, handle_->comm);
  requests.wait();
  if (outcome.rank == size_) return;
  if (outcome.rank != 0) message = "on rank " + std::to_string(rank_) + ": " + message;
  throw AgreedError(broadcast(message, outcome.rank), static_cast<ExitCode>(outcome.code));
}

void Communicator::on_participants(bool takes_part, const std::function<void()>& action) const {
  std::exception_ptr failure;
  try {
    if (takes_part) action();
  } catch (const AgreedError&) {
    failure = std::current_exception();
  }
  together([&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void Communicator::require_same(const std::string& what, const std::string& own) const {
  const std::string first = broadcast(own, 0);
  together([&] {
    if (own != first) throw InputError(what + " is not the same as on rank 0");
  });
}

MpiSession::MpiSession() {
  // Without a launcher, Open MPI 4 would start a daemon that only dynamic processes need.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  // Open MPI gives all lone processes of a user one session folder, which each makes as it starts
  // and removes as it ends. They need none. Version 4 can do without, and 5 gets one for a moment.
  std::optional<PassingTemporaryFolder> session_folder;
  const LaunchTask task = LaunchTask::of_this_process();
  if (!task.may_have_siblings()) {
    setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
    session_folder.emplace();
  }
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  if (provided < MPI_THREAD_SERIALIZED) {
    throw Error("this MPI library does not support MPI_THREAD_SERIALIZED");
  }
  if (task.launcher == "Slurm" && task.may_have_siblings()) wait_until_all_nodes_have_started();
}

MpiSession::~MpiSession() { MPI_Finalize(); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs a running session
Communicator MpiSession::world() const {
  auto copy = std::make_shared<Communicator::Handle>();
  const std::lock_guard lock(turn());
  MPI_Comm_dup(MPI_COMM_WORLD, &copy->comm);
  return Communicator(copy);
}

std::recursive_mutex& MpiSession::turn() {
  static std::recursive_mutex mutex;
  return mutex;
}

bool MpiSession::try_to_get_turn() {
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (turn().try_lock()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

void MpiSession::abort(ExitCode code) {
  // If a thread is stuck inside MPI, the launcher ends the others when this process has gone.
  if (try_to_get_turn()) MPI_Abort(MPI_COMM_WORLD, static_cast<int>(code));
  std::_Exit(static_cast<int>(code));
}

std::string MpiSession::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

}  // namespace lockstep
