#include "app/adapter/adapter_config.hpp"
#include "io/text/json.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace lockstep::fuzz {
namespace {

// A config.json, and after "ADAPTER" an adapter_config.json.
void try_model(std::string_view input) {
  ModelChoices choices{input.size() % 2 == 0 ? Task::classify : Task::language_model};
  const Path path = write("config.json", take_until(input, "ADAPTER"));
  const Json config = read_json_object(path);
  if (!input.empty()) {
    const std::string header = R"({"base_model.model.o_proj.lora_A.weight": )"
                               R"({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})";
    write("adapter_model.safetensors", bytes_of(header.size()) + header + bytes_of(0.0F));
    write(adapter_config_name, input);
    choices.lora = AdapterConfig::read(folder()).lora;
  }
  const Model model = reading_json(path, [&] { return build_model(config, choices); });
  for (const TensorSpec& tensor : model.tensors) require(tensor.elements() > 0, "no size wraps");
  require(model.parameter_count() > 0, "their sum does not wrap");
}

const bool has_model = add_target("model", try_model);

}  // namespace
}  // namespace lockstep::fuzz
