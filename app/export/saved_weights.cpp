#include "app/export/saved_weights.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "app/adapter/adapter_config.hpp"
#include "app/export/base_export.hpp"
#include "app/export/exports.hpp"
#include "app/terminal/console.hpp"
#include "io/weights/hub_cache.hpp"

namespace lockstep {
namespace {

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
ExportOrder scratch_order(const ScratchFolder& adapter, const CheckpointMean& weights) {
  return {.folder = adapter.path(),
          .dtype = DType::fp32,
          .includes_base = false,
          .holder_of_base = weights.last().folder() / "../../model"};
}

void name_own_base(const OwnBase& own, const ExportOrder& order, SmallFiles& companions) {
  if (!order.includes_base && !order.holder_of_base)
    return own.name_as_absent_in(companions, order.folder);
  own.name_in(companions, order.holder_of_base.value_or(order.folder));
}

}  // namespace

DType export_checkpoints(CheckpointMean& weights, const ExportOrder& order,
                         const std::string& base_model) {
  const Manifest& manifest = weights.last().manifest();
  // No run has computed with a mean, so no narrower type is known to keep it.
  const bool is_mean = weights.count() > 1;
  const DType trained = is_mean ? DType::fp32 : trained_dtype_of(manifest.identity);
  const DType dtype =
      order.dtype.value_or(manifest.export_dtype == DType::fp32 ? DType::fp32 : trained);
  SmallFiles companions = weights.small_files();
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

  const bool has_start = !is_mean || !companions.contains(adapter_config_name);
  const std::optional<Inputs> start =
      has_start && is_too_narrow(dtype, trained) ? start_of(manifest.identity) : std::nullopt;
  Export model(order.folder, weights.tensors(), dtype, companions, order.file_bytes);
  if (start) model.compare_with(*start);
  model.copy(weights);
  if (own && order.includes_base) {
    const ScratchFolder adapter(unused_name(order.folder.string() + ".adapter"));
    export_checkpoints(weights, scratch_order(adapter, weights), "");
    export_own_base(adapter.path(), base_model, model.partial_folder() / own->folder,
                    order.file_bytes);
  }
  order.add_card(model.partial_folder());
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
  order.add_card(model.partial_folder());
  model.publish();
  return dtype;
}

DType merge_checkpoints(CheckpointMean& weights, const ExportOrder& order,
                        const std::string& base_model) {
  const ScratchFolder adapter(unused_name(order.folder.string() + ".adapter"));
  export_checkpoints(weights, scratch_order(adapter, weights), "");
  return merge_adapter(adapter.path(), base_model, order);
}

}  // namespace lockstep
