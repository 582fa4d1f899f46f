// Adapters on their way out of a run, and into a merged model.
#include "io/weights/safetensors.hpp"
#include "tests/support/resumable.hpp"
#include "tests/support/weight_file.hpp"

namespace lockstep::test {
namespace {

using Adapters = ResumableRun;

std::vector<float> stored_values(const SafetensorsReader& reader, const TensorSpec& tensor) {
  std::vector<float> values(tensor.elements());
  reader.read(tensor, 0, values);
  return values;
}

TEST_F(Adapters, ShardedOverMoreRanksThanElementsAreSavedWholeAndMerge) {
  const Path shape = scratch.copy_model("untied", {{"hidden_size", 2},
                                                   {"head_dim", 2},
                                                   {"num_attention_heads", 1},
                                                   {"num_key_value_heads", 1},
                                                   {"num_hidden_layers", 1}});
  const Words still{"train", "--data", fixture("rows.jsonl"), "--steps=1", "--lr=0"};
  succeed(1, still + Words{"--model", shape, "--init=random", "--out", scratch / "base",
                           "--export-dtype=fp32"});
  const Path base = scratch / "base/model";

  const std::string module = "model.layers.0.self_attn.q_proj";
  const TensorSpec a{"base_model.model." + module + ".lora_A.weight", {1, 2}, true, {}, ""};
  const TensorSpec b{"base_model.model." + module + ".lora_B.weight", {2, 1}, true, {}, ""};
  make_folder(scratch / "start");
  scratch.write("start/adapter_config.json",
                R"({"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["q_proj"]})");
  write_weight_file(scratch / "start/adapter_model.safetensors", {a, b}, DType::fp32,
                    std::vector<float>{1, 2, 3, 4});

  succeed(3, still + Words{"--model", base, "--adapter", scratch / "start", "--zero=3",
                           "--save-every=1", "--out", out});
  const SafetensorsReader saved(out / "model", "adapter_model");
  saved.check({a, b}, {});
  EXPECT_THAT(stored_values(saved, a), ElementsAre(1, 2));
  EXPECT_THAT(stored_values(saved, b), ElementsAre(3, 4));

  const TensorSpec weight{module + ".weight", {2, 2}, true, {}, ""};
  for (const Path& source : {out, checkpoint(1)}) {
    succeed(1, {"export", source, "--merge", "--out", scratch / "merged"});
    std::vector<float> delta = stored_values(SafetensorsReader(scratch / "merged"), weight);
    std::ranges::transform(delta, stored_values(SafetensorsReader(base), weight), delta.begin(),
                           std::minus());
    EXPECT_THAT(delta, testing::Pointwise(testing::FloatNear(1e-5F), {6, 12, 8, 16}));
    remove_tree(scratch / "merged");
  }
  EXPECT_THAT(names_in(scratch / ""), testing::Not(testing::Contains(HasSubstr("merged"))));
}

TEST_F(Adapters, ResumeWithTheirDropoutAndTheirFrozenWeights) {
  const Words recipe{"--lora-rank=4", "--lora-dropout=0.1"};
  succeed(2, train(recipe) + Words{"--stop-after=3", "--zero=3"});
  succeed(3, train(recipe) + Words{"--zero=2", "--offload-params=host", "--stress-seed=1"});
  expect_unbroken_result(recipe);
  const Json inspected = succeed(1, {"inspect", out}).results().at(0);
  EXPECT_EQ(inspected["tensors"], 2 * 7 * 2);

  // The adapter's folder names its base model, and so is enough by itself.
  const Outcome evaluated =
      succeed(1, {"eval", "--model", out / "model", "--data", fixture("rows.jsonl")});
  EXPECT_EQ(evaluated.results().at(0)["loss"], read_lines(out / "eval.jsonl").back()["loss"]);
}

}  // namespace
}  // namespace lockstep::test
