#include "app/adapter_weights.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr std::string_view first_factor_suffix = ".lora_A.weight";

}  // namespace

TensorSpec as_in_adapter(const TensorSpec& tensor) {
  TensorSpec stored;
  stored.name = is_lora_factor(tensor) ? tensor.name : std::string(peft_prefix) + tensor.name;
  stored.shape = tensor.shape;
  return stored;
}

bool is_lora_factor(const TensorSpec& tensor) { return tensor.name.starts_with(peft_prefix); }

std::string factor_name(const std::string& weight, char factor) {
  const std::size_t dot = weight.rfind('.');
  return fmt::format("{}{}.lora_{}{}", peft_prefix, weight.substr(0, dot), factor,
                     dot == std::string::npos ? "" : weight.substr(dot));
}

AdapterWeights::AdapterWeights(const Path& folder)
    : folder_(folder), reader_(folder, "adapter_model") {}

std::vector<std::string> AdapterWeights::modules() const {
  std::vector<std::string> names;
  for (const auto& [name, shape] : reader_.shapes()) {
    if (!name.starts_with(peft_prefix) || !name.ends_with(first_factor_suffix)) continue;
    names.push_back(name.substr(0, name.size() - first_factor_suffix.size()));
    names.back().erase(0, peft_prefix.size());
  }
  if (names.empty()) {
    throw InputError(fmt::format("{}: expected tensors named {}MODULE{}, found none",
                                 folder_.string(), peft_prefix, first_factor_suffix));
  }
  return names;
}

Index AdapterWeights::head_rows() const {
  for (const auto& [name, shape] : reader_.shapes()) {
    const bool is_head = name.ends_with(".classifier.weight") || name.ends_with(".score.weight");
    if (is_head && !shape.empty()) return shape.front();
  }
  return 0;
}

void AdapterWeights::check(const Model& model) const {
  const auto refuse = [&](const std::string& problem) {
    return InputError(fmt::format(
        "the adapter {} is for another model or other targets: {}. The modules adapted here are {}",
        folder_.string(), problem, fmt::join(model.adapted_modules, ", ")));
  };
  auto unmatched = reader_.shapes();
  std::vector<TensorSpec> expected;
  for (const TensorSpec& tensor : model.tensors) {
    if (tensor.frozen) continue;
    const TensorSpec stored = as_in_adapter(tensor);
    const auto match = unmatched.extract(stored.name);
    if (match.empty() && !is_lora_factor(tensor)) continue;
    if (match.empty()) throw refuse("it has no tensor " + stored.name);
    if (match.mapped() != tensor.shape) {
      throw refuse(fmt::format("tensor {}: expected the shape [{}], found [{}]", stored.name,
                               fmt::join(tensor.shape, ", "), fmt::join(match.mapped(), ", ")));
    }
    expected.push_back(stored);
  }
  if (!unmatched.empty()) throw refuse("it also has the tensor " + unmatched.begin()->first);
  reader_.check(expected, {});
}

}  // namespace lockstep
