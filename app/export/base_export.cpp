#include "app/export/base_export.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "app/adapter/adapter_config.hpp"
#include "app/export/adapter_inputs.hpp"
#include "app/export/companions.hpp"
#include "app/inputs/base_matrices.hpp"
#include "app/inputs/model_source.hpp"
#include "app/terminal/console.hpp"
#include "io/checkpoint/manifest.hpp"
#include "io/weights/exported_config.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {
namespace {

constexpr Index exported_at_once = 1024 * block_size;

/// The own base of the adapter that a run starts from, if that is its model.
std::optional<OwnBase> base_in_use(const Inputs& inputs) {
  const std::optional<OwnBase> base = OwnBase::of(inputs.recipe.adapter);
  return base && inputs.model_folder.filename() == base->folder ? base : std::nullopt;
}

/// transformers expects NF4 in every linear layer but these. The heads are those of every task.
std::set<std::string> unquantized_modules(const Model& model) {
  std::set<std::string> modules{"classifier", "embed_out", "lm_head", "score"};
  for (const TensorSpec& tensor : model.tensors) {
    const std::string module = module_of(tensor.name);
    const bool is_linear = tensor.role == Role::layer || tensor.role == Role::turned_layer ||
                           (tensor.shape.size() == 2 && is_pooler_module(module));
    if (!is_linear || suits_bitsandbytes(tensor)) continue;
    modules.insert(module);
    if (model.file_form.loads_text_alone) modules.insert(in_text_model(module));
  }
  for (const std::string& pattern : model.file_form.carried) {
    if (pattern.ends_with(".*")) modules.insert(pattern.substr(0, pattern.size() - 2));
  }
  return modules;
}

/// transformers takes a head's outputs and their names from the base's config, not the adapter's.
bool source_has_labels(const Inputs& inputs) {
  Json source = read_json_object(inputs.model_folder / "config.json");
  source["architectures"] = inputs.config.at("architectures");
  const std::vector<std::string> theirs = classifier_labels(source);
  const auto is_alike = [&](const std::string& own, const std::string& other) {
    return own == other || "LABEL_" + own == other || inputs.recipe.task == Task::reward;
  };
  return std::ranges::equal(classifier_labels(inputs.config), theirs, is_alike);
}

}  // namespace

bool needs_own_base(const Inputs& inputs) {
  const Recipe& recipe = inputs.recipe;
  if (recipe.lora.rank == 0 || !inputs.checkpoint) return false;
  // An adapter that trains on must outlive the folder of the earlier one.
  if (base_in_use(inputs)) return true;
  if (recipe.quantizes == true && bitsandbytes_settings(inputs.config).is_null()) return true;
  return has_classifier_head(recipe.task) && (!source_has_labels(inputs) || scores_padding(inputs));
}

OwnBase own_base_of(const Inputs& inputs, const std::string& revision) {
  const std::string fingerprint = fingerprint_of_matrices(inputs);
  const std::string all =
      fingerprint + config_without_adapter(inputs).dump() + name_of(inputs.recipe.precision);
  const std::string folder = "base-" + in_hex(checksum_of(all)).substr(0, 8);
  const std::string precision = torch_name(inputs.recipe.precision);
  if (const std::optional<OwnBase> earlier = base_in_use(inputs))
    return {folder, fingerprint, earlier->source, earlier->revision, precision};
  return {folder, fingerprint, inputs.recipe.to_json().at("model"), revision, precision};
}

BaseContents BaseContents::of(const Inputs& inputs, DType precision) {
  const SafetensorsReader& source = inputs.checkpoint.value();
  const Model& model = inputs.model;
  BaseContents base{model.tensors};
  Json config = config_without_adapter(inputs);
  std::erase_if(base.tensors, has_adapter_name);
  // A new head is the adapter's alone, and a class name would promise it.
  const auto is_new = [&](const TensorSpec& tensor) { return !source.holds(tensor); };
  if (std::erase_if(base.tensors, is_new) > 0) config.erase("architectures");

  const bool is_decoded = is_decoded_whole(model);
  bool has_decoded = false;
  std::vector<TensorSpec> plain;
  for (TensorSpec& tensor : base.tensors) {
    if (!is_decoded && suits_bitsandbytes(tensor)) continue;
    has_decoded = std::exchange(tensor.nf4, std::nullopt).has_value() || has_decoded;
    plain.push_back(tensor);
  }
  // The source's type loses nothing, and some models compute badly in the other one of 16 bits.
  // Decoded weights need a type that keeps what the run computed with, and the scales.
  base.dtype = precision == DType::fp32 ? precision : source.common_dtype(plain);
  if (has_decoded && (precision != DType::bf16 || base.dtype != DType::bf16))
    base.dtype = DType::fp32;

  // With the source's tokenizer, a run on this base finds the same tokens new as on the source.
  base.companions = companion_files(inputs.model_folder, config, base.dtype);
  ExportForm::of(source).add_to(base.companions);
  if (is_decoded) return base;
  Json settings = usual_quantization_config(base.dtype);
  settings["llm_int8_skip_modules"] = unquantized_modules(model);
  declare_quantization(base.companions, settings);
  return base;
}

Index BaseContents::bytes() const {
  Index bytes = 0;
  for (const auto& file : companions) bytes += std::ssize(file.second);
  for (const TensorSpec& tensor : tensors) {
    bytes += tensor.nf4 ? ceil_div(tensor.elements(), block_size) * Index{sizeof(Nf4Block)}
                        : tensor.elements() * size_of(dtype);
  }
  return bytes;
}

BaseExport::BaseExport(const Inputs& inputs, const BaseContents& contents, const Path& folder,
                       Index file_bytes)
    : inputs_(inputs),
      contents_(contents),
      files_(folder, contents.tensors, contents.dtype, contents.companions, file_bytes,
             &inputs.checkpoint.value()),
      bar_("writing the base", count_elements(contents.tensors)) {}

bool BaseExport::write_next() {
  const TensorSpec& stored = contents_.tensors.at(written_);
  const TensorSpec& tensor =
      *std::ranges::find(inputs_.model.tensors, stored.name, &TensorSpec::name);
  std::vector<Nf4Block> blocks;
  std::vector<float> values;
  for (Index first = 0; first < tensor.elements(); first += exported_at_once) {
    const Index count = std::min(exported_at_once, tensor.elements() - first);
    if (stored.nf4) {
      blocks.resize(ceil_div(count, block_size));
      inputs_.quantized_weights(tensor, first, blocks);
      files_.append(stored, blocks);
    } else {
      values.resize(count);
      inputs_.initial_weights(tensor, first, values);
      files_.append(stored, values);
    }
    bar_.advance(count);
  }
  if (++written_ < contents_.tensors.size()) return true;
  files_.publish();
  const bool has_nf4 = std::ranges::any_of(contents_.tensors, suits_bitsandbytes);
  const char* plain = inputs_.recipe.quantizes == true ? "of decoded weights" : "with the labels";
  say(fmt::format("the adapter comes with its base: {:.0f} MiB {}",
                  std::ceil(static_cast<double>(contents_.bytes()) / (1 << 20)),
                  has_nf4 ? "in NF4, which PEFT loads with bitsandbytes" : plain));
  return false;
}

void export_own_base(const Path& adapter, const std::string& base_model, const Path& folder,
                     Index file_bytes) {
  Inputs inputs = inputs_of_adapter(adapter, base_model, "");
  const OwnBase own = OwnBase::of(adapter).value();
  if (fingerprint_of_matrices(inputs) != own.fingerprint) {
    throw InputError(fmt::format(
        "{} has other weights than the adapter was trained on. Give that model as --model",
        inputs.model_folder.string()));
  }
  // The base gets nothing that was trained, unless only the adapter has its tables.
  const LoraSettings& lora = inputs.recipe.lora;
  if (!lora.embedding.is_whole && !lora.head.is_whole) inputs.adapter.reset();
  const DType precision = type_named_by_torch(own.precision);
  const BaseContents contents = BaseContents::of(inputs, precision);
  for (BaseExport base(inputs, contents, folder, file_bytes); base.write_next();) {
  }
}

}  // namespace lockstep
