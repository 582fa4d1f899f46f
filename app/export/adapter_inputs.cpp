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

/// The run may have cleared it, so that transformers scores the last token.
void adopt_padding_token(const Path& adapter, Inputs& inputs) {
  if (!inputs.model.classifies_by_last_token || !is_present(adapter / base_config_name)) return;
  const Json whole = read_json_object(adapter / base_config_name);
  const Json& trained = text_part_of(whole);
  if (trained.contains("pad_token_id"))
    text_part_of(inputs.config)["pad_token_id"] = trained["pad_token_id"];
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
  Inputs inputs = Inputs::without_data(Recipe::read(options, Command::plan), labels_of(adapter));
  adopt_padding_token(adapter, inputs);
  return inputs;
}

}  // namespace lockstep
