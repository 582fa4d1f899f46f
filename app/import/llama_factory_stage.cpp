#include "app/import/llama_factory_stage.hpp"

namespace lockstep {
namespace {

void translate_reference(ForeignSettings& from, Translation& to) {
  if (!from.has("ref_model") || !from.text("ref_model")) {
    // There the adapter is switched off, so a trained one is no part of the reference.
    if (to.find("adapter")) to.set("reference", to.find("model"), "adapter_name_or_path");
    return;
  }
  if (const std::optional<std::string> adapter = from.text("ref_model_adapters")) {
    if (split_at_commas(*adapter).size() > 1)
      from.refuse("ref_model_adapters", "expected one adapter");
    to.set("reference", adapter, "ref_model_adapters");
    to.warn("the reference is ref_model_adapters on the base that it names, despite ref_model");
  } else {
    to.set("reference", from.text("ref_model"), "ref_model");
  }
  to.set("quantize-frozen", from.choice("ref_model_quantization_bit", {{"4", "nf4"}}),
         "ref_model_quantization_bit");
  to.assume("quantize-frozen", "none");
}

void translate_preferences(ForeignSettings& from, FactoryStage stage, Translation& to) {
  to.set("task", "dpo", "stage");
  to.set("beta", from.number("pref_beta"), "pref_beta");
  from.allow_only_off({"pref_ftx"}, "no cross-entropy is added to this loss here");
  if (stage == FactoryStage::kto) {
    to.set("preference-loss", "kto", "stage");
    to.set("desirable-weight", from.number("kto_chosen_weight"), "kto_chosen_weight");
    to.set("undesirable-weight", from.number("kto_rejected_weight"), "kto_rejected_weight");
    return translate_reference(from, to);
  }
  from.allow_only_off({"pref_bco_weight", "dpo_label_smoothing"}, "the loss here has no such term");
  if (from.number("ld_alpha").value_or(1) != 1)
    from.refuse("ld_alpha", "all tokens weigh the same here");
  const std::optional<std::string> loss = from.choice(
      "pref_loss", {{"sigmoid", "sigmoid"}, {"ipo", "ipo"}, {"simpo", "simpo"}, {"orpo", "orpo"}});
  to.set("preference-loss", loss, "pref_loss");
  if (loss == "simpo") return to.set("simpo-gamma", from.number("simpo_gamma"), "simpo_gamma");
  if (loss != "orpo") return translate_reference(from, to);
  to.warn("ORPO's cross-entropy here is TRL's: a mean over tokens, which includes the prompt");
}

}  // namespace

FactoryStage read_factory_stage(ForeignSettings& from) {
  const std::optional<std::string> name = from.choice(
      "stage", {{"sft", "sft"}, {"pt", "pt"}, {"dpo", "dpo"}, {"kto", "kto"}, {"rm", "rm"}});
  if (name == "pt") return FactoryStage::pt;
  if (name == "dpo") return FactoryStage::dpo;
  if (name == "kto") return FactoryStage::kto;
  return name == "rm" ? FactoryStage::rm : FactoryStage::sft;
}

void translate_factory_stage(ForeignSettings& from, FactoryStage stage, Translation& to) {
  if (stage == FactoryStage::rm) {
    to.set("task", "reward", "stage");
    to.set("dropout", true, "stage");
    to.warn("a pair that is longer than cutoff_len is left out here, and not cut");
  } else if (learns_from_feedback(stage)) {
    translate_preferences(from, stage, to);
    // These stages switch all dropout off there.
    to.unset("lora-dropout");
  }
  from.ignore({"pref_*", "kto_*", "dpo_*", "simpo_gamma", "ld_alpha", "ref_model*", "ppo_*",
               "reward_model*"});
}

}  // namespace lockstep
