#include "parallel/engine/state_transfer.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr Index element_bytes = sizeof(float);
constexpr Index longest_chunk = Index{1} << 19;
/// Each waits for the disk most of the time; together they keep it busy.
constexpr int file_threads = 8;

Index chunk_elements_for(const RankContext& rank) {
  const Index largest_shard = rank.largest_shard(Groups::trained);
  const Index elements = rank.placement.save_buffer_bytes / element_bytes / file_threads / 2;
  // Two blocks are a whole page also when they are rounded to 16 bits for the disk.
  const Index share = std::max<Index>(elements / (2 * block_size), 1) * 2 * block_size;
  return std::min({longest_chunk, largest_shard, share});
}

/// As many as the buffer holds, but no more than all that the rank saves.
Index slots_for(const RankContext& rank, Index chunk_elements, Index state_count) {
  Index chunks = 0;
  const int replicas = rank.ranks / rank.placement.shard_size;
  for (const GroupId group : rank.groups(Groups::trained)) {
    chunks += ceil_div(rank.maps[group].shard_elements(), replicas * chunk_elements);
  }
  return std::clamp<Index>(rank.placement.save_buffer_bytes / element_bytes / chunk_elements, 1,
                           state_count * chunks);
}

}  // namespace

StateTransfer::StateTransfer(RankContext& rank, WeightStore& weights, Optimizer& optimizer)
    : rank_(rank),
      weights_(weights),
      optimizer_(optimizer),
      chunk_elements_(chunk_elements_for(rank)),
      slots_(slots_for(rank, chunk_elements_, std::ssize(optimizer.state_names()))),
      ring_(
          rank.arena.allocate(Tier::host, "save buffer", slots_ * chunk_elements_ * element_bytes)),
      mover_(rank.arena, false),
      copies_(rank.copies.next_stress()) {
  for (int i = 0; i < file_threads; ++i) file_streams_.emplace_back(rank.copies.next_stress());
}

Chunk StateTransfer::saved_part(GroupId group) const {
  const Communicator& replicas = rank_.machine().topology.data;
  const Index blocks = rank_.maps[group].shard_elements() / block_size;
  const auto start_of = [&](int replica) {
    return blocks * replica / replicas.size() * block_size;
  };
  const Index first = start_of(replicas.rank());
  return {group, first, start_of(replicas.rank() + 1) - first};
}

std::vector<Piece> StateTransfer::saved_pieces() const {
  std::vector<Piece> all;
  for (const GroupId group : rank_.groups(Groups::trained)) {
    std::ranges::copy(rank_.pieces(saved_part(group)), std::back_inserter(all));
  }
  return all;
}

std::vector<StateTransfer::Load> StateTransfer::loads(
    const std::function<Chunk(GroupId)>& part_of) const {
  std::vector<Load> all;
  for (std::size_t state = 0; state < optimizer_.state_names().size(); ++state) {
    for (const GroupId group : rank_.groups(Groups::trained)) {
      const Chunk part = part_of(group);
      for (Index done = 0; done < part.count; done += chunk_elements_) {
        const Chunk chunk{group, part.first + done, std::min(chunk_elements_, part.count - done)};
        all.push_back({state, chunk, all.size() % slots_});
      }
    }
  }
  return all;
}

bool StateTransfer::is_separate_master(const Load& load) const {
  return state_of(load) == master_state &&
         rank_.storage[load.chunk.group].master == GroupStorage::Master::separate;
}

Extent StateTransfer::home_of(const Load& load) const {
  return rank_.part_of(optimizer_.state(load.chunk.group, load.state), load.chunk);
}

Extent StateTransfer::buffer_of(const Load& load) const {
  return ring_.part(static_cast<Index>(load.slot), slots_)
      .slice(0, load.chunk.count * element_bytes);
}

Stream& StateTransfer::next_file_stream() { return file_streams_[file_tasks_++ % file_threads]; }

void StateTransfer::unless_failed(const std::function<void()>& task) {
  try {
    if (const std::lock_guard lock(mutex_); failure_) return;
    task();
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

Event StateTransfer::submit(Stream& stream, std::function<void()> task, const Event& after) {
  return stream.submit([this, run = std::move(task)] { unless_failed(run); }, after);
}

std::exception_ptr StateTransfer::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, nullptr);
}

void StateTransfer::start_save(StateOutput output) {
  output_ = std::move(output);
  rank_.arena.fence_kernels();
  // Opening and closing take memory that the allocator then keeps for that thread, so one does
  // both.
  Stream& bookkeeper = file_streams_.front();
  const Event opened = submit(bookkeeper, output_.open, {});
  std::vector<Event> free(slots_, optimizer_.end());
  for (const Load& load : loads(std::bind_front(&StateTransfer::saved_part, this))) {
    const auto copy = [this, from_home = Copy{home_of(load), buffer_of(load)}] {
      mover_.move({&from_home, 1});
    };
    const auto write = [this, load] {
      for (const Piece& piece : rank_.pieces(load.chunk)) {
        output_.write(state_of(load), piece.tensor, piece.first,
                      buffer_of(load).as<float>().subspan(piece.offset, piece.count));
      }
    };
    const Event filled = submit(copies_, copy, free[load.slot]);
    free[load.slot] = submit(next_file_stream(), write, opened + filled);
  }
  Event written;
  for (const Stream& stream : file_streams_) written = written + stream.end();
  saved_ = submit(bookkeeper, output_.close, written);
}

void StateTransfer::finish_save() {
  rank_.wait(saved_, Awaited::checkpoint);
  output_ = {};
  if (const std::exception_ptr failure = take_failure()) std::rethrow_exception(failure);
}

bool StateTransfer::is_read_in_place(const Load& load) const {
  if (is_separate_master(load)) return false;
  const Tier tier = home_of(load).tier;
  return tier == Tier::host || (tier == Tier::device && Device::shares_host_memory());
}

void StateTransfer::read(const StateSource& source, const Load& load, const Extent& place) const {
  const std::span<float> floats = place.as<float>();
  auto padding = floats.begin();
  for (const Piece& piece : rank_.pieces(load.chunk)) {
    const std::span<float> values = floats.subspan(piece.offset, piece.count);
    std::fill(padding, values.begin(), 0.0F);
    source(state_of(load), piece.tensor, piece.first, values);
    padding = values.end();
  }
  std::fill(padding, floats.end(), 0.0F);
}

void StateTransfer::restore(const StateSource& source) {
  const auto start_reading_into = [&](const Load& load, const Extent& place) {
    return submit(next_file_stream(), [=, this, &source] { read(source, load, place); }, {});
  };
  const auto whole_shard = [&](GroupId group) {
    return Chunk{group, 0, rank_.maps[group].shard_elements()};
  };
  rank_.arena.fence_kernels();
  std::vector<Load> buffered;
  for (const Load& load : loads(whole_shard)) {
    if (is_read_in_place(load)) {
      start_reading_into(load, home_of(load));
    } else {
      buffered.push_back({load.state, load.chunk, buffered.size() % slots_});
    }
  }

  std::vector<Event> filled(slots_);
  const auto start_reading = [&](const Load& load) {
    filled[load.slot] = start_reading_into(load, buffer_of(load));
  };
  const auto ahead = std::min(static_cast<std::size_t>(slots_), buffered.size());
  for (std::size_t i = 0; i < ahead; ++i) start_reading(buffered[i]);
  for (std::size_t i = 0; i < buffered.size(); ++i) {
    const Load& load = buffered[i];
    filled[load.slot].wait();
    // The reads in flight use `source`, so a failure must not leave this loop.
    unless_failed([&] {
      if (is_separate_master(load)) return weights_.load_chunk(load.chunk, buffer_of(load));
      const Copy to_home{buffer_of(load), home_of(load)};
      mover_.move({&to_home, 1});
    });
    if (i + ahead < buffered.size()) start_reading(buffered[i + ahead]);
  }
  for (const Stream& stream : file_streams_) stream.end().wait();
  if (const std::exception_ptr failure = take_failure()) std::rethrow_exception(failure);
}

}  // namespace lockstep
