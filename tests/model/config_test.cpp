#include "model/model.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

Model model_with(const std::string& changes) {
  Json config = Json::parse(R"({"model_type": "llama", "hidden_size": 8, "intermediate_size": 8,
      "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 10})");
  config.merge_patch(Json::parse(changes));
  return build_model(config);
}

TEST(Rotary, ReadsTheBaseInBothVersionsOfTheConfig) {
  const auto second = [](const char* changes) {
    return model_with(changes).rotary.frequencies(1)[1];
  };
  EXPECT_FLOAT_EQ(second("{}"), 0.01F);
  EXPECT_FLOAT_EQ(second(R"({"rope_scaling": {}, "rope_parameters": {"rope_theta": 100}})"), 0.1F);
  EXPECT_FLOAT_EQ(second(R"({"rope_theta": 500000})"), 0.0014142136F);
  EXPECT_FLOAT_EQ(second(R"({"rope_parameters": {"rope_theta": 500000}})"), 0.0014142136F);
  EXPECT_FLOAT_EQ(second(R"({"rope_theta": 100, "rope_parameters": {"rope_theta": 500000}})"),
                  0.0014142136F);
  EXPECT_FLOAT_EQ(second(R"({"rope_theta": 100, "rope_parameters": {"rope_theta": 500000},
                             "rope_scaling": {"type": "linear", "factor": 2}})"),
                  0.05F);
}

TEST(Config, RefusesByNameWhatWouldChangeTheMathematics) {
  for (const auto& entry : std::map<std::string, std::string>{
           {R"({"model_type": "mamba"})", "model_type: expected a supported architecture"},
           {R"({"architectures": ["LlamaForSequenceClassification"]})", "architectures"},
           {R"({"auto_map": {"AutoModel": "x"}})", "auto_map"},
           {R"({"quantization_config": {}})", "quantization_config"},
           {R"({"hidden_act": "gelu"})", R"(hidden_act: expected "silu")"},
           {R"({"attention_bias": true})", "attention_bias"},
           {R"({"mlp_bias": true})", "mlp_bias"},
           {R"({"attention_dropout": 0.1})", "attention_dropout"},
           {R"({"sliding_window": 4})", "sliding_window"},
           {R"({"rope_interleaved": true})", "rope_interleaved"},
           {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
           {R"({"rope_parameters": {"rope_type": "wavy"}})", "rope_parameters.rope_type"},
           {R"({"rope_scaling": {"type": "linear"}})", "rope_scaling.factor"},
           {R"({"hidden_size": null})", "hidden_size: expected a whole number"},
           {R"({"hidden_size": "8"})", R"(found "8")"},
           {R"({"vocab_size": -1})", "vocab_size"},
           {R"({"num_key_value_heads": 3})", "num_key_value_heads"},
           {R"({"head_dim": 3})", "head_dim"},
           {R"({"pad_token_id": 10})", "pad_token_id"},
           {R"({"tie_word_embeddings": "yes"})", "tie_word_embeddings"}}) {
    EXPECT_THAT(refusal([&] { model_with(entry.first); }), HasSubstr(entry.second));
  }
}

TEST(Config, TiesTheHeadOnlyWhenAsked) {
  EXPECT_EQ(model_with("{}").tensors.back().name, "lm_head.weight");
  EXPECT_EQ(model_with(R"({"tie_word_embeddings": true})").tensors.back().name,
            "model.norm.weight");
}

TEST(Head, NeverHoldsTheLogitsOfAllTokens) {
  const Model model = model_with(R"({"vocab_size": 50000})");
  EXPECT_EQ(model.head->memory_need({1, 100'000}, {DType::fp32, BackEnd::cpu}).scratch,
            model.head->memory_need({1, 1000}, {DType::fp32, BackEnd::cpu}).scratch);
}

TEST(Block, NeedsMemoryLinearInTheRowLength) {
  const Model model = model_with("{}");
  const MemoryNeed shorter = model.layers[1]->memory_need({1, 1024}, {DType::fp32, BackEnd::cpu});
  const MemoryNeed longer = model.layers[1]->memory_need({1, 10240}, {DType::fp32, BackEnd::cpu});
  EXPECT_EQ(longer.saved + longer.scratch, 10 * (shorter.saved + shorter.scratch));
}

}  // namespace
}  // namespace lockstep::test
