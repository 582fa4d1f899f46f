#include "model/model.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {
namespace {

Model model_with(const std::string& changes, const ModelChoices& choices = {}) {
  Json config = Json::parse(R"({"model_type": "llama", "hidden_size": 8, "intermediate_size": 8,
      "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 10})");
  config.merge_patch(Json::parse(changes));
  return build_model(config, choices);
}

TEST(Rotary, ReadsTheBaseInBothVersionsOfTheConfig) {
  const auto second = [](const char* changes) {
    return model_with(changes).rotaries.at(0).frequencies(1)[1];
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
  for (
      const auto& entry : std::map<std::string, std::string>{
          {R"({"model_type": "mamba"})", "model_type: expected a supported architecture"},
          {R"({"architectures": ["LlamaForSequenceClassification"]})", "architectures"},
          {R"({"auto_map": {"AutoModel": "x"}})", "auto_map"},
          {R"({"quantization_config": {}})", "quantization_config"},
          {R"({"hidden_act": "gelu"})", R"(hidden_act: expected "silu")"},
          {R"({"attention_dropout": 1})", "attention_dropout: expected at least 0 and under 1"},
          {R"({"model_type": "bert"})", "give --task classify"},
          {R"({"model_type": "opt", "layerdrop": 0.1})", "layerdrop"},
          {R"({"model_type": "gpt2", "n_embd": 8, "n_layer": 1, "n_head": 3})", "n_head"},
          {R"({"model_type": "opt", "ffn_dim": 8, "activation_function": "x"})", "or relu"},
          {R"({"model_type": "qwen2", "num_key_value_heads": 2, "layer_types": ["x"]})",
           "layer_types"},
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
          {R"({"head_dim": 514})", "head_dim"},
          {R"({"model_type": "mixtral", "num_key_value_heads": 2, "router_jitter_noise": 0.1})",
           "router_jitter_noise"},
          {R"({"model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 1})",
           "num_experts_per_tok"},
          {R"({"model_type": "olmoe", "clip_qkv": 8})", "clip_qkv"},
          {R"({"model_type": "gemma3_text", "attn_logit_softcapping": 50})",
           "attn_logit_softcapping"},
          {R"({"model_type": "gemma4_text", "use_bidirectional_attention": "all"})",
           "use_bidirectional_attention"},
          {R"({"model_type": "gpt_oss", "swiglu_limit": 5})", "swiglu_limit"},
          {R"({"model_type": "gpt_oss", "num_key_value_heads": 2, "quantization_config": {"quant_method": "fp8"}})",
           "MXFP4"},
          {R"({"model_type": "qwen3_next", "linear_key_head_dim": 256})", "linear_key_head_dim"},
          {R"({"model_type": "qwen3_next", "linear_conv_kernel_dim": 5})",
           "linear_conv_kernel_dim"},
          {R"({"model_type": "qwen3_5"})", "text_config"},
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

TEST(Config, RefusesALoraTargetThatMatchesNothing) {
  const auto with_target = [](const char* target) {
    return model_with("{}", {.lora = {.rank = 1, .targets = {"q_proj", target}}});
  };
  for (const char* target : {"query", "_proj", "lm_head"}) {
    EXPECT_THAT(
        refusal([&] { with_target(target); }),
        AllOf(HasSubstr(target), HasSubstr("down_proj, gate_proj, k_proj, o_proj, q_proj")));
  }
  const Model model = with_target("model.layers.0.mlp.up_proj");
  EXPECT_EQ(std::ranges::count(model.tensors, false, &TensorSpec::frozen), 4);
}

TEST(Gegelu, ClampsItsGateAboveAndItsLinearPartOnBothSides) {
  for (const auto& row :
       std::vector<std::array<float, 5>>{{1, 0, 0.84579577F, 1.06777961F, 0.84579577F},
                                         {-1, 2, -0.46261270F, -0.20333882F, -0.15420423F},
                                         {2, -25, -36.77751384F, -20.40249173F, 0},
                                         {25, 30, 420, 0, 0}}) {
    const Sloped found = evaluate({Activation::gegelu, 20}, row[0], row[1]);
    EXPECT_FLOAT_EQ(found.value, row[2]);
    EXPECT_FLOAT_EQ(found.slope, row[3]);
    EXPECT_FLOAT_EQ(found.second_slope, row[4]);
  }
  EXPECT_EQ(evaluate({Activation::gegelu, 20}, INFINITY, 1).value, INFINITY);
}

TEST(DropoutMask, DropsItsShareOfElementsIndependently) {
  constexpr Index count = 1 << 18;
  const std::array<std::uint64_t, 2> keys{1, 2};
  const DropoutMask mask = Dropout{keys.data(), 0, 0.25F}.mask(0);
  DropoutMask next_element = mask;
  next_element.offset += 0x9e3779b9U;
  for (const DropoutMask& other :
       {next_element, Dropout{keys.data(), 0, 0.25F}.mask(1),
        Dropout{keys.data(), 1, 0.25F}.mask(0), Dropout{keys.data(), 0, 0.25F}.mask(0, 1)}) {
    double sum = 0;
    double products = 0;
    for (Index i = 0; i < count; ++i) {
      sum += other.factor(i);
      products += mask.factor(i) * other.factor(i);
    }
    // Four standard deviations; equal masks would give a mean product of 4/3.
    EXPECT_NEAR(sum / count, 1, 0.0046);
    EXPECT_NEAR(products / count, 1, 0.007);
  }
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
