#include <fmt/core.h>

#include <algorithm>

#include "app/adapter/adapter_config.hpp"
#include "app/commands/commands.hpp"
#include "app/export/base_export.hpp"
#include "app/export/exports.hpp"
#include "app/export/merge.hpp"
#include "app/export/trained_weights.hpp"
#include "app/options/run_options.hpp"
#include "app/terminal/console.hpp"
#include "io/weights/hub_cache.hpp"

namespace lockstep {
namespace {

Path free_folder(const std::string& typed) {
  Path folder = absolute(Path(typed)).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  if (!is_present(folder)) return folder;
  if (is_directory(folder) && std::filesystem::is_empty(folder)) return canonical(folder);
  throw InputError(fmt::format("--out: expected a new or empty folder, but {} is taken", typed));
}

/// What the run of this recipe began with, if that is still there.
std::optional<Inputs> start_of(const Json& identity) {
  const Json recipe = field_of(identity, "recipe");
  Options options;
  for (const std::string name :
       {"model", "init", "add-tokens", "seed", "adapter", "adapter-brings", "lora-rank",
        "lora-alpha", "lora-targets", "lora-tokens", "precision", "quantize"}) {
    const Json value = field_of(recipe, name);
    if (!value.is_null())
      options.add(name, {value.is_string() ? value.get<std::string>() : value.dump()});
  }
  // The other tasks need more options, and start from a plain language model.
  const Json task = field_of(recipe, "task");
  if (task == "classify" || task == "reward") options.add("task", {task.get<std::string>()});
  try {
    const Recipe read = Recipe::read(options, Command::plan);
    return Inputs::without_data(read, classifier_labels(field_of(identity, "config")));
  } catch (const InputError& error) {
    say(fmt::format("warning: it takes the source to tell how much of the update survives: {}",
                    error.what()));
    return std::nullopt;
  }
}

DType trained_dtype_of(const Json& identity) {
  const Json recipe = field_of(identity, "recipe");
  for (const DType dtype : {DType::bf16, DType::fp16}) {
    if (field_of(recipe, "precision") == name_of(dtype) && !recipe.contains("lora-rank"))
      return dtype;
  }
  return DType::fp32;
}

/// For an adapter that only this command reads. It names the base that the finished run exported.
ExportOrder scratch_order(const ScratchFolder& adapter, const Path& checkpoint) {
  return {.folder = adapter.path(),
          .dtype = DType::fp32,
          .includes_base = false,
          .holder_of_base = checkpoint / "../../model"};
}

void name_own_base(const OwnBase& own, const ExportOrder& order, SmallFiles& companions) {
  if (!order.includes_base && !order.holder_of_base)
    return own.name_as_absent_in(companions, order.folder);
  own.name_in(companions, order.holder_of_base.value_or(order.folder));
}

/// These two return the type that they wrote.
DType export_checkpoint(const Path& checkpoint, const ExportOrder& order,
                        const std::string& base_model = "") {
  CheckpointReader reader(checkpoint);
  reader.open_all_shards();
  const Manifest& manifest = reader.manifest();
  const DType trained = trained_dtype_of(manifest.identity);
  const DType dtype =
      order.dtype.value_or(manifest.export_dtype == DType::fp32 ? DType::fp32 : trained);
  SmallFiles companions = reader.small_files();
  upgrade_companions(companions, manifest, unused_name(order.folder.string() + ".files"));
  declare_dtype(companions, dtype);
  const std::optional<OwnBase> own = OwnBase::among(companions);
  if (own) {
    name_own_base(*own, order, companions);
  } else if (!base_model.empty()) {
    ExportForm form = ExportForm::among(companions);
    if (form.carried.empty()) throw InputError("--model needs --merge");
    form.source = in_context("--model", [&] { return find_model(base_model); });
    form.add_to(companions);
  }

  const std::optional<Inputs> start =
      is_too_narrow(dtype, trained) ? start_of(manifest.identity) : std::nullopt;
  Export model(order.folder, manifest.tensors, dtype, companions, order.file_bytes);
  if (start) model.compare_with(*start);
  model.copy(reader);
  if (own && order.includes_base) {
    const ScratchFolder adapter(unused_name(order.folder.string() + ".adapter"));
    export_checkpoint(checkpoint, scratch_order(adapter, checkpoint));
    export_own_base(adapter.path(), base_model, model.partial_folder() / own->folder,
                    order.file_bytes);
  }
  model.publish();
  return dtype;
}

DType export_folder(const Path& source, const ExportOrder& order, const std::string& base_model) {
  const std::optional<OwnBase> own = OwnBase::of(source);
  if (!base_model.empty() && !own) throw InputError("--model needs --merge");
  const bool is_adapter = is_present(source / adapter_config_name);
  SafetensorsReader weights = is_adapter ? open_adapter(source) : SafetensorsReader(source);
  const Path config = source / (is_adapter ? base_config_name : "config.json");
  if (!is_adapter && is_present(config))
    weights.expect_form({.carried = file_form_of(read_json_object(config)).carried});
  std::vector<TensorSpec> tensors;
  for (const auto& [name, shape] : weights.shapes()) {
    if (!matches_any(weights.form().carried, name)) tensors.push_back({name, shape, true, {}, ""});
  }
  const auto is_usual = [](const TensorSpec& tensor) {
    return !tensor.shape.empty() && tensor.shape.size() <= 3;
  };
  if (tensors.empty() || !std::ranges::all_of(tensors, is_usual) || !is_present(config)) {
    throw InputError(fmt::format("{}: expected a model that Lockstep wrote", source.string()));
  }
  weights.check(tensors, {});
  std::erase_if(tensors,
                [](const TensorSpec& tensor) { return is_copy_for_transformers(tensor.name); });
  const DType stored = weights.common_dtype(tensors);
  const DType dtype = order.dtype.value_or(stored);
  SmallFiles companions = companion_files(source, read_json_object(config), dtype);
  ExportForm::of(weights).add_to(companions);
  if (is_adapter) {
    companions[adapter_config_name] = read_bytes(source / adapter_config_name);
    declare_quantization(companions, field_of(read_json_object(config), "quantization_config"));
    if (own) name_own_base(*own, order, companions);
  }

  const Path identity = source / "../identity.json";
  const std::optional<Inputs> start = is_too_narrow(dtype, stored) && is_present(identity)
                                          ? start_of(read_json_object(identity))
                                          : std::nullopt;
  Export model(order.folder, tensors, dtype, companions, order.file_bytes);
  if (start) model.compare_with(*start);
  std::vector<float> values;
  for (const TensorSpec& tensor : tensors) {
    for (Index first = 0; first < tensor.elements(); first += std::ssize(values)) {
      values.resize(std::min<Index>(tensor.elements() - first, 1 << 22));
      weights.read(tensor, first, values);
      model.append(tensor, values);
    }
  }
  if (own && order.includes_base)
    export_own_base(source, base_model, model.partial_folder() / own->folder, order.file_bytes);
  model.publish();
  return dtype;
}

DType export_merged(const TrainedWeights& weights, const std::string& base_model,
                    const ExportOrder& order) {
  const bool is_adapter =
      weights.is_checkpoint
          ? CheckpointReader(weights.folder).small_files().contains(adapter_config_name)
          : is_present(weights.folder / adapter_config_name);
  if (!is_adapter) {
    throw InputError(
        fmt::format("--merge: {} is of a run without LoRA; leave it out", weights.folder.string()));
  }
  if (!weights.is_checkpoint) return merge_adapter(weights.folder, base_model, order);
  const ScratchFolder adapter(unused_name(order.folder.string() + ".adapter"));
  export_checkpoint(weights.folder, scratch_order(adapter, weights.folder));
  return merge_adapter(adapter.path(), base_model, order);
}

}  // namespace

void run_export(const Options& options) {
  const auto [merges, file_bytes] = options.read<ExportOptions>();
  const TrainedWeights weights = TrainedWeights::find(options.path());
  const std::string base_model = options.has("model") ? options.text("model") : "";
  if (options.has("quantize") && !merges) throw InputError("--quantize needs --merge");
  const auto typed = options.read<RunOptions>({"export-dtype", "export-base"});
  const ExportOrder order{free_folder(options.text("out")), typed.export_dtype, file_bytes,
                          options.has("quantize") ? options.text("quantize") : "",
                          typed.exports_base};
  if (merges) {
    const DType dtype = export_merged(weights, base_model, order);
    return say(fmt::format("merged {} into {} in {}", weights.describe(), order.folder.string(),
                           name_of(dtype)));
  }
  const DType dtype = weights.is_checkpoint ? export_checkpoint(weights.folder, order, base_model)
                                            : export_folder(weights.folder, order, base_model);
  const std::string what =
      weights.step ? fmt::format("step {}", *weights.step) : weights.folder.string();
  say(fmt::format("wrote {} to {} in {}", what, order.folder.string(), name_of(dtype)));
}

}  // namespace lockstep
