#include "app/job/resume.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "app/terminal/progress_bar.hpp"
#include "app/terminal/stop_signals.hpp"
#include "io/checkpoint/reader.hpp"

namespace lockstep {
namespace {

/// The number of each of the model's tensors in the checkpoint; a frozen one has none.
std::vector<Index> match_tensors(const std::vector<TensorSpec>& tensors,
                                 const CheckpointReader& reader) {
  const std::vector<TensorSpec>& stored = reader.manifest().tensors;
  const auto refuse = [&](const std::string& problem) {
    return InputError(fmt::format("{} is of another model: {}", reader.folder().string(), problem));
  };
  std::map<std::string, Index> unmatched;
  for (Index number = 0; number < std::ssize(stored); ++number) {
    unmatched[stored[number].name] = number;
  }
  std::vector<Index> numbers;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.frozen) {
      numbers.push_back(-1);
      continue;
    }
    const auto match = unmatched.extract(tensor.name);
    if (match.empty()) throw refuse("it has no tensor " + tensor.name);
    if (const auto& shape = stored[match.mapped()].shape; shape != tensor.shape) {
      throw refuse(fmt::format("tensor {}: expected the shape [{}], found [{}]", tensor.name,
                               fmt::join(tensor.shape, ", "), fmt::join(shape, ", ")));
    }
    numbers.push_back(match.mapped());
  }
  if (!unmatched.empty()) throw refuse("it also has the tensor " + unmatched.begin()->first);
  return numbers;
}

/// Remembers whether it was Damage that made this rank fail, which an AgreedError does not say.
class DamageWatch {
 public:
  void run(const std::function<void()>& action) {
    try {
      action();
    } catch (const Damage& damage) {
      const std::lock_guard lock(mutex_);
      if (first_.empty()) first_ = damage.what();
      throw;
    }
  }

  /// Collective. What the lowest rank that saw any damage saw.
  std::optional<std::string> agree(const Communicator& world) const {
    const auto rank = static_cast<int>(world.lowest(first_.empty() ? world.size() : world.rank()));
    if (rank == world.size()) return std::nullopt;
    return world.broadcast(rank == 0 ? first_ : fmt::format("on rank {}: {}", rank, first_), rank);
  }

 private:
  std::mutex mutex_;
  std::string first_;
};

Manifest restore(const Communicator& world, Engine& engine, const std::vector<TensorSpec>& tensors,
                 const Path& folder, const std::function<void(const Manifest&)>& accept,
                 DamageWatch& watch) {
  const auto together = [&](const std::function<void()>& action) {
    world.together([&] { watch.run(action); });
  };
  std::optional<CheckpointReader> opened;
  together([&] { opened.emplace(folder); });
  CheckpointReader& reader = opened.value();
  const Manifest& manifest = reader.manifest();
  world.require_same(folder.string(), in_hex(checksum_of(manifest.to_text())));
  Index bytes = 0;
  std::vector<Index> numbers;
  together([&] {
    accept(manifest);
    numbers = match_tensors(tensors, reader);
    for (std::size_t id = 0; id < tensors.size(); ++id) {
      if (tensors[id].frozen) continue;
      reader.require_states(numbers[id], engine.optimization().states_of(tensors[id]));
      bytes += engine.optimization().state_bytes(tensors[id]);
    }
    if (world.rank() == 0) reader.require_all_shards();
  });

  ProgressBar bar("resuming", bytes / engine.shard_group().size());
  const auto read = [&](const State& state, const Piece& piece, std::span<std::byte> values) {
    throw_if_stopping();
    watch.run([&] { reader.read(state.name, numbers[piece.tensor], piece.first, values); });
    bar.advance(std::ssize(values));
  };
  engine.restore(read, manifest.progress.updates, manifest.digest());
  engine.shard_group().sum(reader.sums());
  together([&] {
    for (const State& state : manifest.states) reader.verify(state.name);
  });
  return manifest;
}

}  // namespace

Manifest restore_checkpoint(const Communicator& world, Engine& engine,
                            const std::vector<TensorSpec>& tensors, const Path& folder,
                            const std::function<void(const Manifest&)>& accept) {
  DamageWatch unread;
  return restore(world, engine, tensors, folder, accept, unread);
}

std::optional<Resumed> restore_newest(const Communicator& world, Engine& engine,
                                      const std::vector<TensorSpec>& tensors,
                                      const Checkpoints& checkpoints,
                                      const std::function<void(const Manifest&)>& accept) {
  const std::string listed = world.make_together(
      [&] { return world.rank() == 0 ? Json(checkpoints.steps()).dump() : std::string(); });
  std::vector<std::pair<Index, std::string>> damaged;
  for (const Index step : Json::parse(world.broadcast(listed, 0)).get<std::vector<Index>>()) {
    const auto accept_step = [&](const Manifest& manifest) {
      if (manifest.progress.step == step) return accept(manifest);
      throw Damage(fmt::format("{} holds step {}", checkpoints.of_step(step).string(),
                               manifest.progress.step));
    };
    DamageWatch watch;
    try {
      return Resumed{restore(world, engine, tensors, checkpoints.of_step(step), accept_step, watch),
                     damaged};
    } catch (const AgreedError&) {
      const std::optional<std::string> damage = watch.agree(world);
      if (!damage) throw;
      damaged.emplace_back(step, *damage);
    }
  }
  if (damaged.empty()) return std::nullopt;
  throw AgreedError(fmt::format(
      "no checkpoint of this run is whole, and it starts over only if you move them away; the "
      "newest: {}",
      damaged.front().second));
}

}  // namespace lockstep
