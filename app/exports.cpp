#include "app/exports.hpp"

#include <algorithm>

#include "app/adapter_config.hpp"
#include "io/text.hpp"

namespace lockstep {
namespace {

std::vector<TensorSpec> under_adapter_names(std::vector<TensorSpec> tensors) {
  std::ranges::transform(tensors, tensors.begin(), as_in_adapter);
  return tensors;
}

/// transformers takes a folder with a `config.json` for a whole model.
SmallFiles for_an_adapter(SmallFiles companions) {
  companions[base_config_name] = companions.at("config.json");
  companions.erase("config.json");
  return companions;
}

}  // namespace

SmallFiles companions_of(const Inputs& inputs, DType dtype) {
  const Recipe& recipe = inputs.recipe;
  SmallFiles files = companion_files(inputs.model_folder, inputs.config, dtype);
  if (recipe.format.uses_template_file()) {
    files["chat_template.jinja"] = read_text(recipe.format.chat_template);
  }
  if (recipe.lora.rank > 0) {
    // Random weights are in no folder.
    const std::string base =
        recipe.random_init ? "" : recipe.to_json().at("model").get<std::string>();
    files[adapter_config_name] =
        AdapterConfig{recipe.lora, base, recipe.task}.to_text(inputs.model);
  }
  return files;
}

Export::Export(const Path& folder, const std::vector<TensorSpec>& tensors, DType dtype,
               const SmallFiles& companions, Index file_bytes)
    : is_adapter_(companions.contains(adapter_config_name)),
      files_(folder, is_adapter_ ? under_adapter_names(tensors) : tensors, dtype,
             is_adapter_ ? for_an_adapter(companions) : companions, file_bytes) {}

void Export::append(const TensorSpec& tensor, std::span<const float> values) {
  files_.append(is_adapter_ ? as_in_adapter(tensor) : tensor, values);
}

void Export::copy(CheckpointReader& checkpoint, const std::function<void()>& now_and_then) {
  // A value that the export refuses may come from damage, which is then the better explanation.
  std::exception_ptr refusal;
  checkpoint.scan(master_state, [&](const TensorSpec& tensor, std::span<const float> values) {
    now_and_then();
    try {
      if (!refusal) append(tensor, values);
    } catch (const Error& error) {
      if (error.code() != ExitCode::diverged) throw;
      refusal = std::current_exception();
    }
  });
  if (refusal) std::rethrow_exception(refusal);
}

}  // namespace lockstep
