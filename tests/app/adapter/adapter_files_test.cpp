// What is accepted and refused of a PEFT adapter's folder.
#include "parallel/engine/trained_tensors.hpp"
#include "tests/support/session.hpp"
#include "tests/support/weight_file.hpp"

namespace lockstep::test {
namespace {

/// An adapter of rank 2 on the query and value projections of the `untied` model.
class AdapterFolder : public testing::Test {
 protected:
  AdapterFolder() {
    const Inputs fresh = read_inputs(fixture("untied"),
                                     rows + Words{"--lora-rank=2", "--lora-targets=q_proj,v_proj"});
    const std::vector<TensorSpec> tensors = trained_tensors(fresh.model.tensors);
    write_weight_file(scratch / "adapter_model.safetensors", tensors, DType::bf16,
                      std::vector(count_elements(tensors), 0.5F));
  }

  Inputs read(const Json& changes, const Words& options = {},
              const Path& model = fixture("untied")) const {
    Json config{{"peft_type", "LORA"}, {"r", 2}, {"target_modules", {"q_proj", "v_proj"}}};
    config.update(changes);
    replace_file(scratch / "adapter_config.json", config.dump());
    return read_inputs(model, rows + options + Words{"--adapter", scratch / ""});
  }

  Scratch scratch;
  Words rows{"--data", fixture("rows.jsonl")};
  Json same = Json::object();
};

TEST_F(AdapterFolder, GivesItsSettingsHoweverTheTargetsAreSpelt) {
  for (const Json& targets :
       {Json{"v_proj", "c_attn", "self_attn.q_proj"}, Json(".*\\.[qv]_proj")}) {
    const Inputs inputs =
        read({{"target_modules", targets}, {"lora_dropout", 0.25}, {"new_switch", false}});
    EXPECT_EQ(trained_tensors(inputs.model.tensors).size(), 8U);
    EXPECT_EQ(inputs.recipe.lora.alpha, 8);
    EXPECT_EQ(inputs.recipe.lora.dropout, 0.25);
  }
  EXPECT_DOUBLE_EQ(read({{"use_rslora", true}}).recipe.lora.alpha / 2, 8 / std::sqrt(2));
  EXPECT_EQ(read({{"lora_dropout", 0.25}}, {"--lora-dropout=0"}).recipe.lora.dropout, 0);
}

TEST_F(AdapterFolder, RefusesByNameWhatWouldChangeItsFunction) {
  const Json changes = Json::parse(R"({
      "peft_type": "IA3", "task_type": "SEQ_2_SEQ_LM", "use_dora": true, "rank_pattern": {"q_proj": 4},
      "alpha_pattern": {"q_proj": 4}, "bias": "all", "lora_bias": true, "modules_to_save": ["lm_head"],
      "layers_to_transform": 0, "exclude_modules": "q_proj", "layer_replication": [[0, 1]],
      "trainable_token_indices": [1], "target_parameters": ["w"], "alora_invocation_tokens": [1],
      "use_qalora": true, "arrow_config": {"top_k": 3}, "init_lora_weights": "pissa", "new_switch": true,
      "r": 0, "lora_alpha": "8", "lora_dropout": 1, "target_modules": ["c_attn"]})");
  for (const auto& change : changes.items()) {
    EXPECT_THAT(refusal([&] {
                  read({{change.key(), change.value()}});
                }),
                HasSubstr("adapter_config.json: " + change.key() + ": expected"));
  }
}

TEST_F(AdapterFolder, IsRefusedForAnotherModelWithTheMismatchAndTheChoices) {
  const auto refusal_for = [&](const Json& model_changes) {
    const Scratch other;
    return refusal(
        [&] { read(same, {"--init=random"}, other.copy_model("untied", model_changes)); });
  };
  EXPECT_THAT(
      refusal_for({{"hidden_size", 48}}),
      AllOf(HasSubstr("another model"), HasSubstr("expected the shape [2, 48], found [2, 36]"),
            HasSubstr("q_proj, v_proj")));
  EXPECT_THAT(refusal_for({{"num_hidden_layers", 3}}),
              HasSubstr("no tensor base_model.model.model.layers.2."));
  EXPECT_THAT(refusal_for({{"num_hidden_layers", 1}}),
              HasSubstr("also has the tensor base_model.model.model.layers.1."));
  EXPECT_THAT(refusal([&] { read(same, {"--lora-rank=4"}); }),
              HasSubstr("--lora-rank: expected 2"));
  EXPECT_THAT(refusal([&] { read(same, {"--lora-targets=all-linear"}); }),
              HasSubstr("other targets"));
}

}  // namespace
}  // namespace lockstep::test
