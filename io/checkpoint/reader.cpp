#include "io/checkpoint/reader.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <algorithm>

namespace lockstep {
namespace {

/// One process may read the shards of thousands of ranks, and the usual soft limit is 1,024 files.
void allow_many_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

/// A file server that fails now may answer later, so only bytes that were read can be damage. Nor
/// is it the user's input that is wrong.
template <class Read>
auto reading_contents(const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw Error(fmt::format(
        "{}; try again, and if the error stays, move that checkpoint away to use the one before",
        error.what()));
  }
}

}  // namespace

CheckpointReader::CheckpointReader(Path folder)
    : folder_(std::move(folder)),
      manifest_(Manifest::read(folder_)),
      entries_(manifest_.tensors.size()),
      shards_(manifest_.shards.size()) {
  allow_many_open_files();
  for (std::size_t shard = 0; shard < shards_.size(); ++shard) {
    const std::vector<StoredPiece>& pieces = manifest_.shards[shard].pieces;
    for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
      entries_[pieces[piece].tensor].push_back({shard, piece, sums_.size()});
      sums_.resize(sums_.size() + manifest_.states.size());
    }
  }
}

void CheckpointReader::require_shard(const StoredShard& shard) const {
  const Path path = folder_ / shard.file;
  if (!exists(path)) throw Damage(path.string() + " is missing");
  if (const auto bytes = static_cast<Index>(file_size(path)); bytes != shard.bytes) {
    throw Damage(fmt::format("{}: expected {} bytes, found {}", path.string(), shard.bytes, bytes));
  }
}

void CheckpointReader::require_all_shards() const {
  for (const StoredShard& shard : manifest_.shards) require_shard(shard);
}

void CheckpointReader::require_states(Index tensor, const States& needed) const {
  States held;
  for (std::size_t state = 0; state < manifest_.states.size(); ++state) {
    if (manifest_.holds(tensor, state)) held.push_back(manifest_.states[state]);
  }
  const auto in_words = [](const State& state) {
    return state.name + (state.type == StateType::bf16 ? " in bf16" : "");
  };
  for (const State& state : needed) {
    if (std::ranges::count(held, state) > 0) continue;
    std::vector<std::string> names(held.size());
    std::ranges::transform(held, names.begin(), in_words);
    throw InputError(fmt::format(
        "{} lacks the state {}, which the optimizer needs for {}; it has {}. A run cannot change "
        "its --optimizer or --moments",
        folder_.string(), in_words(state), manifest_.tensors[tensor].name, fmt::join(names, ", ")));
  }
}

const CheckpointReader::OpenShard& CheckpointReader::open(std::size_t number) {
  const std::lock_guard lock(mutex_);
  std::optional<OpenShard>& opened = shards_[number];
  if (opened) return *opened;
  const StoredShard& shard = manifest_.shards[number];
  require_shard(shard);
  File file = reading_contents([&] { return File::open(folder_ / shard.file); });
  if (reading_contents([&] { return checksum_of_header(file, shard); }) != shard.header_checksum) {
    throw Damage(file.path().string() + ": its header does not match its checksum");
  }
  file.prefer_direct_io();
  Places places = read_places(file.path(), shard, manifest_);
  File cached = reading_contents([&] { return File::open(file.path()); });
  return opened.emplace(OpenShard{std::move(file), std::move(cached), std::move(places)});
}

void CheckpointReader::open_all_shards() {
  for (std::size_t number = 0; number < shards_.size(); ++number) open(number);
}

SmallFiles CheckpointReader::small_files() { return read_small_files(open(0).file.path()); }

void CheckpointReader::read(std::string_view state, Index tensor, Index first,
                            std::span<std::byte> values) {
  const std::size_t number = manifest_.number_of(state);
  const State& kind = manifest_.states[number];
  const Index start = kind.bytes_of(first);
  for (const Entry& entry : entries_[tensor]) {
    const StoredPiece& piece = piece_of(entry);
    const Index begin = std::max(start, kind.bytes_of(piece.first));
    const Index end =
        std::min(start + std::ssize(values), kind.bytes_of(piece.first + piece.count));
    if (begin < end)
      read_part(number, entry, std::max(first, piece.first),
                values.subspan(begin - start, end - begin));
  }
}

void CheckpointReader::read_part(std::size_t state, const Entry& entry, Index first,
                                 std::span<std::byte> values) {
  const State& kind = manifest_.states[state];
  const OpenShard& shard = open(entry.shard);
  const File& file = suits_direct_io(kind) ? shard.file : shard.cached_file;
  const StoredPiece& piece = piece_of(entry);
  const TensorSpec& tensor = manifest_.tensors[piece.tensor];
  const Index start = shard.places[state][entry.piece];
  const Index place = start + kind.bytes_of(first - piece.first);
  const Index end = place + std::ssize(values);
  // The page in which a piece ends is read whole.
  const bool is_last = end == start + kind.bytes_of(piece.count);
  const auto rest = values.last(is_last ? std::min(end % block_bytes, end - place) : 0);
  reading_contents([&] { file.read_at(place, values.first(values.size() - rest.size())); });
  if (!rest.empty()) {
    Block last{};
    const std::span page = std::as_writable_bytes(std::span(last));
    reading_contents([&] { file.read_at(end - end % block_bytes, page); });
    std::ranges::copy(page.first(end % block_bytes).last(rest.size()), rest.begin());
    if (std::ranges::any_of(page.subspan(end % block_bytes),
                            [](std::byte byte) { return byte != std::byte{0}; })) {
      throw Damage(fmt::format("{}: expected zeros after {}/{}", file.path().string(), kind.name,
                               tensor.name));
    }
  }
  const std::uint64_t checksum = checksum_of(kind, tensor, first, values);
  const std::lock_guard lock(mutex_);
  std::int64_t& sum = sums_[entry.first_sum + state];
  sum = static_cast<std::int64_t>(sum + checksum);
}

void CheckpointReader::verify(std::string_view state) const {
  const std::size_t number = manifest_.number_of(state);
  for (const std::vector<Entry>& of_tensor : entries_) {
    for (const Entry& entry : of_tensor) {
      const StoredPiece& piece = piece_of(entry);
      const auto found = static_cast<std::uint64_t>(sums_[entry.first_sum + number]);
      if (found == piece.checksums[number]) continue;
      throw Damage(fmt::format("{}: {}/{}: expected the checksum {}, found {}",
                               (folder_ / manifest_.shards[entry.shard].file).string(), state,
                               manifest_.tensors[piece.tensor].name,
                               in_hex(piece.checksums[number]), in_hex(found)));
    }
  }
}

void CheckpointReader::scan(std::string_view state, const Visit& visit) {
  constexpr Index buffer_blocks = 1024;
  std::vector<Block> blocks(buffer_blocks);
  const std::span<float> buffer(reinterpret_cast<float*>(blocks.data()),
                                buffer_blocks * block_size);
  const std::size_t state_number = manifest_.number_of(state);
  for (Index number = 0; number < std::ssize(manifest_.tensors); ++number) {
    if (!manifest_.holds(number, state_number)) continue;
    const TensorSpec& tensor = manifest_.tensors[number];
    for (Index first = 0; first < tensor.elements(); first += std::ssize(buffer)) {
      const auto values = buffer.first(std::min(std::ssize(buffer), tensor.elements() - first));
      read(state, number, first,
           std::as_writable_bytes(values).first(
               manifest_.states[state_number].bytes_of(std::ssize(values))));
      if (visit) visit(tensor, values);
    }
  }
  verify(state);
}

}  // namespace lockstep
