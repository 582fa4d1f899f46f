#include "model/families/families.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

Architecture read_architecture(const Config& config) {
  using namespace families;
  static const std::map<std::string, Architecture (*)(const Config&)> by_model_type{
      {"bert", bert},           {"gpt2", gpt2},   {"llama", llama}, {"mistral", mistral},
      {"olmo", olmo},           {"olmo2", olmo2}, {"opt", opt},     {"phi3", phi3},
      {"phi3small", phi3small}, {"qwen2", qwen2}, {"qwen3", qwen3}};
  const auto found = by_model_type.find(config.text("model_type"));
  if (found != by_model_type.end()) return found->second(config);
  std::vector<std::string> names;
  names.reserve(by_model_type.size());
  for (const auto& family : by_model_type) names.push_back(family.first);
  config.reject("model_type", fmt::format("a supported architecture ({})", fmt::join(names, ", ")));
}

/// Another class has a head that would be thrown away without a word.
void check_class(const Config& config, const Architecture& architecture, Task task) {
  std::vector<std::string> classes{"Model"};
  if (architecture.is_encoder()) {
    classes.insert(classes.end(), {"ForMaskedLM", "ForPreTraining", "ForTokenClassification",
                                   "ForQuestionAnswering"});
  } else {
    classes.push_back(architecture.language_model);
  }
  if (task == Task::classify) classes.emplace_back("ForSequenceClassification");
  for (std::string& name : classes) name.insert(0, architecture.family);
  for (const std::string& name : config.texts("architectures")) {
    if (std::ranges::count(classes, name) > 0) continue;
    config.reject(
        "architectures",
        fmt::format("one of {}{}", fmt::join(classes, ", "),
                    task == Task::classify ? "" : " (a classifier needs --task classify)"));
  }
}

}  // namespace

Model build_model(const nlohmann::json& config, const ModelChoices& choices) {
  const Config fields(config);
  const Architecture architecture = read_architecture(fields);
  if (architecture.is_encoder() && choices.task != Task::classify) {
    throw InputError(
        fmt::format("{} is an encoder, which predicts no next token; give --task classify",
                    architecture.family));
  }
  check_class(fields, architecture, choices.task);
  if (fields.has("auto_map") && !architecture.may_have_own_code)
    fields.reject("auto_map", "no custom model code");
  if (fields.has("quantization_config")) fields.reject("quantization_config", "no quantisation");
  if (choices.task == Task::classify &&
      fields.text("problem_type", "single_label_classification") != "single_label_classification") {
    fields.reject("problem_type", "single_label_classification");
  }
  Model model = assemble(architecture, choices);
  if (model.classifies_by_last_token) {
    const Index padding =
        fields.integer("pad_token_id", -model.vocabulary, 1 << 24, architecture.padding_token);
    model.unscored_token = static_cast<Token>(std::max<Index>(padding, -1));
  }
  return model;
}

}  // namespace lockstep
