#include "model/families/families.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <nlohmann/json.hpp>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

Architecture read_architecture(const Config& config) {
  using namespace families;
  static const std::map<std::string, Architecture (*)(const Config&)> by_model_type{
      {"bert", bert},
      {"gemma2", gemma2},
      {"gemma3", gemma3},
      {"gemma3_text", gemma3_text},
      {"gemma4", gemma4},
      {"gemma4_text", gemma4_text},
      {"gemma4_unified", gemma4_unified},
      {"gemma4_unified_text", gemma4_unified_text},
      {"gpt2", gpt2},
      {"gpt_neox", gpt_neox},
      {"gpt_oss", gpt_oss},
      {"granite", granite},
      {"llama", llama},
      {"mistral", mistral},
      {"mixtral", mixtral},
      {"olmo", olmo},
      {"olmo2", olmo2},
      {"olmo3", olmo3},
      {"olmoe", olmoe},
      {"opt", opt},
      {"phi3", phi3},
      {"phi3small", phi3small},
      {"qwen2", qwen2},
      {"qwen3", qwen3},
      {"qwen3_5", qwen3_5},
      {"qwen3_5_moe", qwen3_5_moe},
      {"qwen3_5_moe_text", qwen3_5_moe_text},
      {"qwen3_5_text", qwen3_5_text},
      {"qwen3_moe", qwen3_moe},
      {"qwen3_next", qwen3_next},
      {"roberta", roberta},
      {"smollm3", smollm3}};
  const auto found = by_model_type.find(config.text("model_type"));
  if (found != by_model_type.end()) return found->second(config);
  std::vector<std::string> names;
  names.reserve(by_model_type.size());
  for (const auto& family : by_model_type) names.push_back(family.first);
  config.reject("model_type", fmt::format("a supported architecture ({})", fmt::join(names, ", ")));
}

/// Another class has a head that would be thrown away without a word.
void check_class(const Config& config, const Architecture& architecture, Task task) {
  std::vector<std::string> classes{architecture.headless};
  if (architecture.is_encoder()) {
    classes.insert(classes.end(), {"ForMaskedLM", "ForPreTraining", "ForTokenClassification",
                                   "ForQuestionAnswering"});
  } else {
    classes.push_back(architecture.language_model);
  }
  if (has_classifier_head(task)) classes.push_back(architecture.classifier);
  for (std::string& name : classes) name.insert(0, architecture.family);
  for (const std::string& name : config.texts("architectures")) {
    if (std::ranges::count(classes, name) > 0) continue;
    config.reject("architectures",
                  fmt::format("one of {}{}", fmt::join(classes, ", "),
                              has_classifier_head(task)
                                  ? ""
                                  : " (a classifier makes no text; train and eval take it with "
                                    "--task classify, or a reward model with --task reward)"));
  }
}

void check_quantization(const Config& fields, const Architecture& architecture) {
  if (!fields.has("quantization_config")) return;
  const Config settings = fields.section("quantization_config");
  const std::string method = settings.text("quant_method", "");
  if (method == "mxfp4" && architecture.may_be_mxfp4) return;
  if (method != "bitsandbytes") {
    fields.reject("quantization_config", architecture.may_be_mxfp4
                                             ? "MXFP4, bitsandbytes' NF4 or no quantisation"
                                             : "bitsandbytes' NF4 or no quantisation");
  }
  const std::string advice = " (only NF4 is read; use the unquantised model with --quantize nf4)";
  if (settings.flag("load_in_8bit", false)) settings.reject("load_in_8bit", "false" + advice);
  if (settings.text("bnb_4bit_quant_type", "fp4") != "nf4")
    settings.reject("bnb_4bit_quant_type", "nf4" + advice);
}

}  // namespace

const nlohmann::json& text_part_of(const nlohmann::json& config) {
  return Config(config).has("text_config") ? config["text_config"] : config;
}

nlohmann::json& text_part_of(nlohmann::json& config) {
  return Config(config).has("text_config") ? config["text_config"] : config;
}

FileForm file_form_of(const nlohmann::json& config) {
  try {
    return read_architecture(Config(config)).file_form;
  } catch (const InputError&) {
    return {};
  }
}

Model build_model(const nlohmann::json& config, const ModelChoices& choices) {
  const Config fields(config);
  const Architecture architecture = read_architecture(fields);
  if (architecture.is_encoder() && !has_classifier_head(choices.task)) {
    throw InputError(
        fmt::format("{} is an encoder, which predicts no next token; give --task classify",
                    architecture.family));
  }
  check_class(fields, architecture, choices.task);
  if (fields.has("auto_map") && !architecture.may_have_own_code)
    fields.reject("auto_map", "no custom model code");
  check_quantization(fields, architecture);
  if (choices.task == Task::classify &&
      fields.text("problem_type", "single_label_classification") != "single_label_classification") {
    fields.reject("problem_type",
                  "single_label_classification (a reward model needs --task reward)");
  }
  Model model = assemble(architecture, choices);
  if (model.classifies_by_last_token) {
    const Index padding =
        Config(text_part_of(config))
            .integer("pad_token_id", -model.vocabulary, 1 << 24, architecture.padding_token);
    model.unscored_token = static_cast<Token>(std::max<Index>(padding, -1));
  }
  return model;
}

}  // namespace lockstep
