#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/adapter/adapter_config.hpp"
#include "app/commands/commands.hpp"
#include "app/export/model_card.hpp"
#include "app/export/saved_weights.hpp"
#include "app/export/trained_weights.hpp"
#include "app/options/run_options.hpp"
#include "app/terminal/console.hpp"
#include "io/run/recorded_run.hpp"

namespace lockstep {
namespace {

Path free_folder(const std::string& typed) {
  Path folder = absolute(Path(typed)).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  if (!is_present(folder)) return folder;
  if (is_directory(folder) && std::filesystem::is_empty(folder)) return canonical(folder);
  throw InputError(fmt::format("--out: expected a new or empty folder, but {} is taken", typed));
}

void require_adapter(bool is_adapter, const Path& folder) {
  if (is_adapter) return;
  throw InputError(
      fmt::format("--merge: {} is of a run without LoRA; leave it out", folder.string()));
}

std::vector<Path> checkpoints_at(const std::vector<std::string>& paths) {
  std::vector<Path> folders;
  for (const std::string& path : paths) {
    const TrainedWeights weights = TrainedWeights::find(path);
    if (!weights.is_checkpoint) {
      throw InputError(fmt::format(
          "cannot average {}: expected a checkpoint or a run that has one, found only an export",
          path));
    }
    folders.push_back(weights.folder);
  }
  return folders;
}

Json declared_dtype(const Path& model) {
  const Path config =
      model / (is_present(model / adapter_config_name) ? base_config_name : "config.json");
  return is_present(config) ? field_of(read_json_object(config), "dtype") : Json();
}

/// That of a run's `model`, unless rounding makes the export `made` from it another than the
/// step's checkpoint would give.
std::optional<StepHistory> history_of_model(const Path& model, const Path& made, bool merges) {
  const Path run = canonical(model).parent_path();
  if (canonical(model).filename() != "model" || !is_present(run / "identity.json"))
    return std::nullopt;
  const Json stored = declared_dtype(model);
  if (stored != "float32" && (merges || stored != declared_dtype(made))) return std::nullopt;
  return StepHistory::in_run(run, RecordedRun::read(run).model_step.value_or(0));
}

DType write_from_folder(const Path& source, ExportOrder order, ModelCard card) {
  card.converted = source;
  order.add_card = [&](const Path& folder) {
    if (const auto history = history_of_model(source, folder, card.is_merged))
      card.steps = {*history};
    card.write_into(folder);
  };
  if (!card.is_merged) return export_folder(source, order, card.base_model);
  require_adapter(is_present(source / adapter_config_name), source);
  return merge_adapter(source, card.base_model, order);
}

DType write_from_checkpoints(CheckpointMean& weights, ExportOrder order, ModelCard card) {
  for (const Path& checkpoint : weights.folders())
    card.steps.push_back(StepHistory::of_checkpoint(checkpoint));
  order.add_card = [&](const Path& folder) {
    card.mean_digest = in_hex(weights.digest());
    card.write_into(folder);
  };
  if (!card.is_merged) return export_checkpoints(weights, order, card.base_model);
  require_adapter(weights.small_files().contains(adapter_config_name), weights.last().folder());
  return merge_checkpoints(weights, order, card.base_model);
}

std::string describe_mean(const CheckpointMean& weights) {
  std::vector<Index> steps;
  for (const Path& checkpoint : weights.folders())
    steps.push_back(Manifest::read(checkpoint).progress.step);
  const auto adapter = weights.small_files().find(adapter_config_name);
  const std::string rank =
      adapter == weights.small_files().end()
          ? ""
          : ", an adapter of rank " + parse_object(adapter->second).at("r").dump() + ",";
  return fmt::format("the mean of steps {}{}", fmt::join(steps, ", "), rank);
}

}  // namespace

void run_export(const Options& options) {
  const auto [merges, file_bytes] = options.read<ExportOptions>();
  const TrainedWeights first = TrainedWeights::find(options.path());
  if (options.has("quantize") && !merges) throw InputError("--quantize needs --merge");
  const ModelCard card{.steps = {},
                       .is_merged = merges,
                       .base_model = options.has("model") ? options.text("model") : "",
                       .quantize = options.has("quantize") ? options.text("quantize") : ""};
  const auto typed = options.read<RunOptions>({"export-dtype", "export-base"});
  const ExportOrder order{free_folder(options.text("out")), typed.export_dtype, file_bytes,
                          card.quantize, typed.exports_base};

  std::string what = first.step && !merges ? fmt::format("step {}", *first.step) : first.describe();
  DType dtype = DType::fp32;
  if (first.is_checkpoint || options.paths().size() > 1) {
    CheckpointMean weights(checkpoints_at(options.paths()));
    if (weights.count() > 1) what = describe_mean(weights);
    dtype = write_from_checkpoints(weights, order, card);
  } else {
    dtype = write_from_folder(first.folder, order, card);
  }
  say(fmt::format("{} {} {} {} in {}", merges ? "merged" : "wrote", what, merges ? "into" : "to",
                  order.folder.string(), name_of(dtype)));
}

}  // namespace lockstep
