#include "app/export/adapter_inputs.hpp"

#include "app/adapter/adapter_config.hpp"

namespace lockstep {
namespace {

/// Where they are unknown, they get the names that transformers would give them.
std::vector<std::string> labels_of(const Path& folder) {
  std::vector<std::string> labels = adapter_labels(folder);
  const Index rows = AdapterWeights(folder).classifier_rows();
  for (Index label = std::ssize(labels); label < rows; ++label) {
    labels.push_back("LABEL_" + std::to_string(label));
  }
  return labels;
}

}  // namespace

Inputs inputs_of_adapter(const Path& adapter, const std::string& base_model,
                         const std::string& quantize) {
  if (base_model.empty() && AdapterConfig::read(adapter).base_model.empty())
    throw InputError("the adapter names no base model, so give --model");
  Options options;
  options.add("model", {base_model.empty() ? adapter.string() : base_model});
  if (!base_model.empty()) options.add("adapter", {adapter});
  if (!quantize.empty()) options.add("quantize", {quantize});
  return Inputs::without_data(Recipe::read(options, Command::plan), labels_of(adapter));
}

}  // namespace lockstep
