#include "app/inputs/quantization.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "app/adapter/adapter_config.hpp"
#include "io/weights/exported_config.hpp"

namespace lockstep {
namespace {

Json settings_of_base(const Path& adapter) {
  if (adapter.empty() || !is_present(adapter / base_config_name)) return {};
  return bitsandbytes_settings(read_json_object(adapter / base_config_name));
}

/// Quantising at load gives an adapter's base only if that had the plain settings.
void require_repeatable(const Json& trained_on, const Recipe& recipe) {
  const bool is_double = field_of(trained_on, "bnb_4bit_use_double_quant") == true;
  if (!is_double && field_of(trained_on, "llm_int8_skip_modules").empty()) return;
  throw InputError(fmt::format(
      "the adapter was trained on a folder that was quantised with {}, but {} is not quantised. "
      "Give that folder as --model, or accept other base weights with --quantize nf4 or none",
      is_double ? "bnb_4bit_use_double_quant" : "llm_int8_skip_modules", recipe.model));
}

bool is_quantized_by_rule(const TensorSpec& tensor, const Json& settings) {
  if (tensor.role == Role::none || tensor.role == Role::router) return false;
  return std::ranges::none_of(field_of(settings, "llm_int8_skip_modules"), [&](const Json& module) {
    return module.is_string() &&
           tensor.name.find(module.get<std::string>() + ".") != std::string::npos;
  });
}

// Ranks divide a group of experts by their count of tensors.
void leave_out_uneven_experts(std::vector<TensorSpec>& tensors) {
  const auto stack_of = [](const TensorSpec& tensor) {
    return tensor.name.substr(0, tensor.name.rfind('['));
  };
  std::set<std::string> uneven;
  for (const TensorSpec& tensor : tensors) {
    if (tensor.role == Role::expert && !tensor.nf4) uneven.insert(stack_of(tensor));
  }
  for (TensorSpec& tensor : tensors) {
    if (tensor.role == Role::expert && uneven.contains(stack_of(tensor))) tensor.nf4.reset();
  }
}

}  // namespace

Json bitsandbytes_settings(const Json& config) {
  const Json settings = field_of(config, "quantization_config");
  return field_of(settings, "quant_method") == "bitsandbytes" ? settings : Json();
}

void resolve_quantization(Recipe& recipe, const Json& config) {
  const bool is_stored_so = !bitsandbytes_settings(config).is_null();
  const Json trained_on = settings_of_base(recipe.adapter);
  recipe.has_quantized_source = is_stored_so || !trained_on.is_null();
  const bool is_typed = recipe.quantizes.has_value();
  if (!is_stored_so && !is_typed) require_repeatable(trained_on, recipe);
  recipe.quantizes = recipe.quantizes.value_or(recipe.has_quantized_source);
  if (recipe.quantizes == false || recipe.lora.rank > 0 || !recipe.trains) return;
  if (is_typed)
    throw InputError("--quantize nf4 needs --lora-rank, since quantised weights cannot be trained");
  throw InputError(
      fmt::format("{} is quantised, so give --lora-rank to train adapters on it, or --quantize "
                  "none to decode it and train it in full",
                  recipe.model));
}

void mark_quantized(Model& model, const Json& config, const SafetensorsReader* weights) {
  const Json settings = bitsandbytes_settings(config);
  const bool has_adapters = std::ranges::any_of(model.tensors, &TensorSpec::frozen);
  for (TensorSpec& tensor : model.tensors) {
    if ((has_adapters && !tensor.frozen) || tensor.role == Role::none) continue;
    if (weights != nullptr && !settings.is_null()) {
      tensor.nf4 = weights->nf4_type_of(tensor);
    } else if (is_quantized_by_rule(tensor, settings)) {
      tensor.nf4 = DType::fp32;
    }
  }
  leave_out_uneven_experts(model.tensors);
  for (TensorSpec& tensor : model.tensors) tensor.frozen = tensor.frozen || tensor.nf4;
}

Json usual_quantization_config(DType precision) {
  return {{"quant_method", "bitsandbytes"},
          {"load_in_4bit", true},
          {"bnb_4bit_quant_type", "nf4"},
          {"bnb_4bit_use_double_quant", false},
          {"bnb_4bit_compute_dtype", torch_name(precision)}};
}

void Quantizer::encode(const TensorSpec& tensor, const Read& read, Index first,
                       std::span<Nf4Block> blocks) {
  if (tensor.role != Role::turned_layer) {
    std::vector<float> values(std::min(std::ssize(blocks) * block_size, tensor.elements() - first));
    read(first, values);
    return encode_nf4(values.data(), std::ssize(values), blocks.data());
  }
  if (turned_name_ != tensor.name) {
    std::vector<float> by_output(tensor.elements());
    std::vector<float> row(tensor.columns());
    for (Index input = 0; input < tensor.rows(); ++input) {
      read(input * tensor.columns(), row);
      for (Index output = 0; output < tensor.columns(); ++output)
        by_output[output * tensor.rows() + input] = row[output];
    }
    turned_.resize(ceil_div(tensor.elements(), block_size));
    encode_nf4(by_output.data(), tensor.elements(), turned_.data());
    turned_name_ = tensor.name;
  }
  std::copy_n(&turned_[first / block_size], blocks.size(), blocks.begin());
}

void read_decoded(const TensorSpec& tensor,
                  const std::function<void(Index first, std::span<Nf4Block>)>& read, Index first,
                  std::span<float> values) {
  const bool turned = tensor.role == Role::turned_layer;
  const Index start = turned ? 0 : first - first % block_size;
  const Index end = turned ? tensor.elements() : first + std::ssize(values);
  std::vector<Nf4Block> blocks(ceil_div(end - start, block_size));
  read(start, blocks);
  const Index rows = tensor.rows();
  const Index columns = tensor.columns();
  for (Index i = first; float& value : values) {
    value = nf4_weight(blocks.data(), turned ? i % columns * rows + i / columns : i - start,
                       tensor.nf4.value());
    ++i;
  }
}

}  // namespace lockstep
