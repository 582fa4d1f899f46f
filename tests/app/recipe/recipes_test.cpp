// The five workloads of jobs/recipes: planned at full size, and run at a small one.
#include "io/weights/safetensors.hpp"
#include "tests/support/resumable.hpp"
#include "tests/support/weight_file.hpp"
#include "tests/support/workloads.hpp"

namespace lockstep::test {
namespace {

struct FullSize {
  const char* recipe;
  const char* model;
  double billions;  ///< Of parameters, as published.
  int nodes;
  int gpus_per_node;
  int gpu_gigabytes;
  Words options = {};
};

std::vector<FullSize> full_size_jobs() {
  std::vector<FullSize> jobs{
      {"llama2-samsum", "llama-2-7b", 6.74, 1, 8, 80},
      {"bert-mrpc", "bert-base-cased", 0.108, 1, 2, 40},
      {"bert-mrpc", "bert-base-cased", 0.108, 1, 2, 40, {"--precision=fp16"}},
      {"olmo-dolma", "olmo-1b", 1.18, 1, 4, 40},
      {"olmo-dolma", "olmo-7b", 6.89, 1, 4, 40}};
  for (const char* stage : {"--zero=2", "--zero=3"}) {
    // These counts include the adapters.
    for (const auto& [model, billions] : {std::pair{"phi-3-small", 7.39 + 0.25},
                                          {"mistral-7b", 7.24 + 0.34},
                                          {"phi-3-medium", 14 + 0.45}}) {
      jobs.push_back({"phi3-lora", model, billions, 1, 4, 24, {stage}});
    }
  }
  for (const auto& [model, billions] : {std::pair{"llama-7b", 6.74},
                                        {"llama-13b", 13.0},
                                        {"gpt2", 0.124},
                                        {"gpt2-xl", 1.56},
                                        {"opt-1.3b", 1.32},
                                        {"opt-13b", 12.9}}) {
    jobs.push_back({"minillm-alpaca", model, billions, 1, 8, 32});
    jobs.push_back({"minillm-alpaca", model, billions, 2, 8, 32, {"--offload-optimizer=host"}});
  }
  jobs.push_back({"minillm-distill",
                  "llama-7b",
                  6.74,
                  2,
                  8,
                  32,
                  {"--teacher", recipes_folder() / "shapes/llama-13b"}});
  return jobs;
}

TEST(Recipes, FitTheirReportedGpusWith512GibibytesANodeAndNoDisk) {
  for (const FullSize& job : full_size_jobs()) {
    SCOPED_TRACE(job.model);
    // The driver and NVIDIA's libraries take some of a GPU.
    const Words machine{"--device=cuda", "--ranks=" + std::to_string(job.nodes * job.gpus_per_node),
                        "--ranks-per-node=" + std::to_string(job.gpus_per_node),
                        "--device-memory=" + std::to_string(job.gpu_gigabytes - 3) + "G",
                        "--host-memory=" + std::to_string(512 / job.gpus_per_node) + "G"};
    const Words recipe{"plan",     "--json",
                       "--config", recipes_folder() / (std::string(job.recipe) + ".yaml"),
                       "--model",  recipes_folder() / "shapes" / job.model};
    const Json plan = succeed(1, recipe + machine + job.options).results().at(0);
    EXPECT_EQ(plan.at("fits"), true);
    EXPECT_EQ(plan.at("needs").at("disk"), 0);
    EXPECT_NEAR(plan.at("parameters").get<double>() / 1e9 / job.billions, 1, 0.005);
  }
}

class SmallRecipes : public SmallWorkloads {
 protected:
  Words train_into(const char* name) const {
    return {"train", "--threads=1", "--out", scratch / name};
  }

  /// Runs a recipe on its own layout, under stress, and on one plain rank.
  std::vector<Json> expect_plain_bits(int ranks, const Words& recipe,
                                      const Words& layout = {}) const {
    remove_tree(own);
    remove_tree(scratch / "plain");
    succeed(ranks, train_into("own") + recipe + layout + Words{"--stress-seed=1"});
    succeed(1, train_into("plain") + recipe +
                   Words{"--zero=0", "--offload-optimizer=none", "--offload-params=none",
                         "--recompute=none"});
    std::vector<Json> steps = logged_steps(own);
    EXPECT_EQ(steps, logged_steps(scratch / "plain"));
    EXPECT_NE(steps.front().at("digest"), steps.back().at("digest"));
    EXPECT_TRUE(exported_weights(own) == exported_weights(scratch / "plain"));
    if (exists(own / "eval.jsonl")) {
      EXPECT_EQ(read_bytes(own / "eval.jsonl"), read_bytes(scratch / "plain/eval.jsonl"));
    }
    return steps;
  }

  Path own = scratch / "own";
};

TEST_F(SmallRecipes, LlamaOnSamsum) {
  EXPECT_EQ(expect_plain_bits(2, llama2_samsum(2)).at(0)["examples"], 128);
}

TEST_F(SmallRecipes, MinillmsDistillation) {
  EXPECT_GT(expect_plain_bits(2, minillm_distill()).at(0).at("kl"), 0);
}

TEST_F(SmallRecipes, OlmoOnDolma) { EXPECT_EQ(expect_plain_bits(2, olmo_dolma(2)).size(), 3U); }

/// Gives a model the weights of a run, less those of its classifier.
void copy_without_head(const Path& run, const Path& model) {
  const SafetensorsReader source(run / "model");
  std::vector<TensorSpec> tensors;
  for (const auto& [name, shape] : source.shapes()) {
    if (!name.starts_with("classifier.")) tensors.push_back({name, shape, true, {}, ""});
  }
  ASSERT_EQ(tensors.size() + 2, source.shapes().size());
  std::vector<float> values;
  for (const TensorSpec& tensor : tensors) {
    values.resize(values.size() + tensor.elements());
    source.read(tensor, 0, std::span(values).last(tensor.elements()));
  }
  write_weight_file(model / "model.safetensors", tensors, DType::fp32, values);
}

TEST_F(SmallRecipes, BertOnMrpcWithANewHead) {
  Words recipe = bert_mrpc();
  succeed(1, train_into("base") + recipe + Words{"--steps=1"});
  copy_without_head(scratch / "base", scratch / "model");
  std::erase(recipe, "--init=random");
  for (const char* precision : {"--precision=fp32", "--precision=fp16"}) {
    EXPECT_NEAR(expect_plain_bits(2, recipe + Words{precision}).at(0)["loss"], std::log(2), 0.01);
    EXPECT_THAT(names_in(own / "checkpoints"),
                ElementsAre("step-00000002", "step-00000004", "step-00000006"));
    EXPECT_TRUE(read_lines(own / "eval.jsonl").at(2).contains("accuracy"));
  }
}

TEST_F(SmallRecipes, LoraOnPhi3Small) {
  EXPECT_EQ(expect_plain_bits(4, phi3_lora(), {"--recompute=full"}).size(), 5U);
  EXPECT_TRUE(exists(own / "best.json") && exists(own / "model/adapter_config.json"));
}

TEST_F(SmallRecipes, LlamaOnChineseAlpaca) {
  EXPECT_EQ(
      expect_plain_bits(2, minillm_alpaca(), {"--offload-optimizer=host"}).at(0)["loss_scale"],
      2048);
}

}  // namespace
}  // namespace lockstep::test
