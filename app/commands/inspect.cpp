#include <fmt/core.h>

#include "app/commands/commands.hpp"
#include "app/export/trained_weights.hpp"
#include "app/terminal/console.hpp"
#include "io/checkpoint/checkpoints.hpp"
#include "io/checkpoint/reader.hpp"

namespace lockstep {
namespace {

Path checkpoint_to_inspect(const Path& path) {
  const TrainedWeights weights = TrainedWeights::find(path);
  if (weights.is_checkpoint) return weights.folder;
  Path newest = Checkpoints::find(path);
  say(fmt::format("{} has no checkpoint, so this is the run's newest", weights.describe()));
  return newest;
}

}  // namespace

void run_inspect(const Options& options) {
  CheckpointReader reader(checkpoint_to_inspect(options.path()));
  const Manifest& manifest = reader.manifest();
  reader.open_all_shards();
  for (const State& state : manifest.states) reader.scan(state.name);

  Index parameters = 0;
  Index bytes = 0;
  for (const TensorSpec& tensor : manifest.tensors) parameters += tensor.elements();
  for (const StoredShard& shard : manifest.shards) bytes += shard.bytes;
  nlohmann::ordered_json line{{"path", printable(reader.folder().string())},
                              {"tensors", manifest.tensors.size()},
                              {"parameters", parameters},
                              {"shards", manifest.shards.size()},
                              {"bytes", bytes}};
  line.update(manifest.summary());
  if (!print_line(line.dump())) throw Error("cannot write to standard output");
}

}  // namespace lockstep
