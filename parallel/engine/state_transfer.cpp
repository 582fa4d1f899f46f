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
  // Even at a byte for each element, that is a whole page of the disk.
  const Index share = std::max<Index>(elements / page_bytes, 1) * page_bytes;
  return std::min({longest_chunk, largest_shard, share});
}

/// As many as the buffer holds, but no more than all that the rank saves.
Index slots_for(const RankContext& rank, Index chunk_elements) {
  Index chunks = 0;
  const int replicas = rank.ranks / rank.placement.shard_size;
  for (const GroupId group : rank.groups(Groups::trained)) {
    chunks += std::ssize(rank.states[group]) *
              ceil_div(rank.maps[group].shard_elements(), replicas * chunk_elements);
  }
  return std::clamp<Index>(rank.placement.save_buffer_bytes / element_bytes / chunk_elements, 1,
                           chunks);
}

}  // namespace

StateTransfer::StateTransfer(RankContext& rank, WeightStore& weights, Optimizer& optimizer)
    : rank_(rank),
      weights_(weights),
      optimizer_(optimizer),
      chunk_elements_(chunk_elements_for(rank)),
      slots_(slots_for(rank, chunk_elements_)),
      ring_(
          rank.arena.allocate(Tier::host, "save buffer", slots_ * chunk_elements_ * element_bytes)),
      mover_(rank.arena, false),
      copies_(rank.copies.next_stress()) {
  for (int i = 0; i < file_threads; ++i) file_streams_.emplace_back(rank.copies.next_stress());
}

Chunk StateTransfer::saved_part(GroupId group) const {
  const Communicator& replicas = rank_.machine().topology.data;
  const ShardMap& map = rank_.maps[group];
  const auto start_of = [&](int replica) {
    return map.shard_elements() / map.granule() * replica / replicas.size() * map.granule();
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
  const std::size_t most_states = std::ranges::max(rank_.states, {}, &States::size).size();
  for (std::size_t state = 0; state < most_states; ++state) {
    for (const GroupId group : rank_.groups(Groups::trained)) {
      if (state >= rank_.states[group].size()) continue;
      const Chunk part = part_of(group);
      for (Index done = 0; done < part.count; done += chunk_elements_) {
        const Chunk chunk{group, part.first + done, std::min(chunk_elements_, part.count - done)};
        all.push_back({state, chunk});
      }
    }
  }
  return all;
}

bool StateTransfer::is_separate_master(const Load& load) const {
  return state_of(load).name == master_state &&
         rank_.storage[load.chunk.group].master == GroupStorage::Master::separate;
}

Extent StateTransfer::home_of(const Load& load) const {
  return rank_.part_of(optimizer_.state(load.chunk.group, load.state), load.chunk);
}

Extent StateTransfer::buffer_of(const Load& load, std::size_t number) const {
  return ring_.part(static_cast<Index>(number) % slots_, slots_).slice(0, home_of(load).bytes);
}

bool StateTransfer::is_addressable(const Load& load) const {
  const Tier tier = home_of(load).tier;
  return tier == Tier::host || (tier == Tier::device && Device::shares_host_memory());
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

Event StateTransfer::start_writing(const Load& load, const Extent& place, const Event& after) {
  const auto write = [this, load, place] {
    const State& state = state_of(load);
    for (const Piece& piece : rank_.pieces(load.chunk)) {
      output_.write(
          state, piece,
          place.slice(state.bytes_of(piece.offset), state.bytes_of(piece.count)).as<std::byte>());
    }
  };
  return submit(next_file_stream(), write, after);
}

void StateTransfer::save_through_ring(const std::vector<Load>& all, const Event& opened) {
  std::vector<Event> free(slots_, optimizer_.end());
  for (std::size_t number = 0; number < all.size(); ++number) {
    const Copy copy{home_of(all[number]), buffer_of(all[number], number)};
    Event& slot = free[number % slots_];
    copied_ = submit(
        copies_,
        [this, copy] {
          mover_.move({&copy, 1});
        },
        slot);
    slot = start_writing(all[number], copy.to, opened + copied_);
  }
}

// The ring takes the last chunks, so that the next update need not wait for their writing.
void StateTransfer::save_in_place(const std::vector<Load>& all, const Event& opened) {
  const Event updated = optimizer_.end();
  const std::size_t in_place = all.size() - std::min<std::size_t>(slots_, all.size());
  std::vector<Event> filled;
  for (std::size_t number = in_place; number < all.size(); ++number) {
    const auto copy = [from = home_of(all[number]), to = buffer_of(all[number], number)] {
      memcpy(to.data(), from.data(), from.bytes);
    };
    // The first stream is opening the file.
    filled.push_back(submit(file_streams_[1 + number % (file_threads - 1)], copy, updated));
  }
  for (std::size_t number = 0; number < in_place; ++number)
    start_writing(all[number], home_of(all[number]), opened + updated);
  copied_ = {};
  for (int stream = in_place > 0 ? 0 : 1; stream < file_threads; ++stream)
    copied_ = copied_ + file_streams_[stream].end();
  for (std::size_t number = in_place; number < all.size(); ++number)
    start_writing(all[number], buffer_of(all[number], number), opened + filled[number - in_place]);
}

void StateTransfer::start_save(StateOutput output) {
  output_ = std::move(output);
  rank_.arena.fence_kernels();
  // Opening and closing take memory that the allocator then keeps for that thread, so one does
  // both.
  Stream& bookkeeper = file_streams_.front();
  const Event opened = submit(bookkeeper, output_.open, {});
  const std::vector<Load> all = loads(std::bind_front(&StateTransfer::saved_part, this));
  if (std::ranges::all_of(all, std::bind_front(&StateTransfer::is_addressable, this))) {
    save_in_place(all, opened);
  } else {
    save_through_ring(all, opened);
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

void StateTransfer::read(const StateSource& source, const Load& load, const Extent& place) const {
  const State& state = state_of(load);
  const std::span<std::byte> all = place.as<std::byte>();
  auto padding = all.begin();
  for (const Piece& piece : rank_.pieces(load.chunk)) {
    const std::span values = all.subspan(state.bytes_of(piece.offset), state.bytes_of(piece.count));
    std::fill(padding, values.begin(), std::byte{0});
    source(state, piece, values);
    padding = values.end();
  }
  std::fill(padding, all.end(), std::byte{0});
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
    // A copy out of the buffer would cost about as much as the reading itself.
    if (is_addressable(load) && !is_separate_master(load)) {
      start_reading_into(load, home_of(load));
    } else {
      buffered.push_back(load);
    }
  }

  std::vector<Event> filled(slots_);
  const auto start_reading = [&](std::size_t number) {
    filled[number % slots_] =
        start_reading_into(buffered[number], buffer_of(buffered[number], number));
  };
  const auto ahead = std::min(static_cast<std::size_t>(slots_), buffered.size());
  for (std::size_t i = 0; i < ahead; ++i) start_reading(i);
  for (std::size_t i = 0; i < buffered.size(); ++i) {
    const Load& load = buffered[i];
    filled[i % slots_].wait();
    // The reads in flight use `source`, so a failure must not leave this loop.
    unless_failed([&] {
      if (is_separate_master(load)) return weights_.load_chunk(load.chunk, buffer_of(load, i));
      const Copy to_home{buffer_of(load, i), home_of(load)};
      mover_.move({&to_home, 1});
    });
    if (i + ahead < buffered.size()) start_reading(i + ahead);
  }
  for (const Stream& stream : file_streams_) stream.end().wait();
  if (const std::exception_ptr failure = take_failure()) std::rethrow_exception(failure);
}

}  // namespace lockstep
