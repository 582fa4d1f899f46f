#include <fmt/core.h>

#include "app/adapter_config.hpp"
#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/exports.hpp"
#include "app/merge.hpp"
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

Index file_bytes_of(const Options& options) {
  return options.size("max-file-size").value_or(ModelExport::usual_file_bytes);
}

void export_checkpoint(CheckpointReader& reader, const Path& folder, DType dtype,
                       Index file_bytes) {
  reader.open_all_shards();
  SmallFiles companions = reader.small_files();
  declare_dtype(companions, dtype);
  Export model(folder, reader.manifest().tensors, dtype, companions, file_bytes);
  model.copy(reader);
  model.publish();
}

/// A checkpoint's adapter, as a folder that lasts as long as this does.
class PassingAdapter {
 public:
  PassingAdapter(const Path& checkpoint, Path folder) : folder_(std::move(folder)) {
    CheckpointReader reader(checkpoint);
    if (!reader.small_files().contains(adapter_config_name)) {
      throw InputError(
          fmt::format("--merge: {} is of a run without LoRA; leave it out", checkpoint.string()));
    }
    export_checkpoint(reader, folder_, DType::fp32, ModelExport::usual_file_bytes);
  }
  PassingAdapter(const PassingAdapter&) = delete;
  PassingAdapter& operator=(const PassingAdapter&) = delete;
  ~PassingAdapter() {
    std::error_code ignored;
    remove_all(folder_, ignored);
  }

  const Path& folder() const { return folder_; }

 private:
  Path folder_;
};

void export_merged(const Options& options) {
  MergeOrder order{options.path(), options.text("model", ""), free_folder(options.text("out")),
                   read_export_dtype(options), file_bytes_of(options)};
  Path source = order.adapter;
  std::optional<PassingAdapter> passing;
  if (is_present(source / "model" / adapter_config_name)) {
    source = order.adapter = source / "model";
  } else if (!is_present(source / adapter_config_name)) {
    source = Checkpoints::find(source);
    order.adapter =
        passing.emplace(source, unused_name(order.folder.string() + ".adapter")).folder();
  }
  const DType dtype = merge_adapter(order);
  say(fmt::format("merged {} into {} in {}", source.string(), order.folder.string(),
                  name_of(dtype)));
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
  if (options.flag("merge", false)) return export_merged(options);
  if (options.has("model")) throw InputError("--model needs --merge");
  CheckpointReader reader(Checkpoints::find(options.path()));
  const Path folder = free_folder(options.text("out"));
  const DType dtype = read_export_dtype(options).value_or(reader.manifest().export_dtype);
  export_checkpoint(reader, folder, dtype, file_bytes_of(options));
  say(fmt::format("wrote step {} to {} in {}", reader.manifest().progress.step, folder.string(),
                  name_of(dtype)));
}

}  // namespace lockstep
