#include <fmt/core.h>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/exports.hpp"
#include "app/run_options.hpp"
#include "io/checkpoint/checkpoints.hpp"
#include "io/checkpoint/reader.hpp"

namespace lockstep {
namespace {

Path free_folder(const std::string& typed) {
  Path folder = absolute(Path(typed)).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  if (!is_present(folder)) return folder;
  if (is_directory(folder) && std::filesystem::is_empty(folder)) return canonical(folder);
  throw InputError(fmt::format("--out: expected a new or empty folder, but {} is taken", typed));
}

}  // namespace

void run_inspect(const Options& options) {
  CheckpointReader reader(Checkpoints::find(options.path()));
  const Manifest& manifest = reader.manifest();
  reader.open_all_shards();
  for (int state = 0; state < std::ssize(state_names); ++state) {
    reader.scan(state, [](const TensorSpec& /*tensor*/, std::span<const float> /*values*/) {});
  }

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

void run_export(const Options& options) {
  const Path checkpoint = Checkpoints::find(options.path());
  const Path folder = free_folder(options.text("out"));
  const std::optional<DType> wanted = read_export_dtype(options);
  const Index file_bytes = options.size("max-file-size").value_or(ModelExport::usual_file_bytes);

  CheckpointReader reader(checkpoint);
  const Manifest& manifest = reader.manifest();
  reader.open_all_shards();
  const DType dtype = wanted.value_or(manifest.export_dtype);
  SmallFiles companions = reader.small_files();
  declare_dtype(companions, dtype);
  ModelExport model(folder, manifest.tensors, dtype, companions, file_bytes);
  copy_weights(reader, model);
  model.publish();
  say(fmt::format("wrote step {} to {} in {}", manifest.progress.step, folder.string(),
                  name_of(dtype)));
}

}  // namespace lockstep
