// Other trainers' settings, written for these tests in the forms that their users have.
#include "tests/support/program.hpp"

namespace lockstep::test {
namespace {

/// The lines of options, less their comments.
Words imported_options(const std::string& yaml) {
  Words options;
  std::istringstream lines(yaml);
  for (std::string line; std::getline(lines, line);) {
    line = line.substr(0, line.find('#'));
    line.erase(line.find_last_not_of(' ') + 1);
    if (!line.empty()) options.push_back(line);
  }
  return options;
}

const char* const all_auto = R"({
  "fp16": {"enabled": "auto", "loss_scale": 0, "loss_scale_window": 1000, "initial_scale_power": 16,
           "hysteresis": 2, "min_loss_scale": 1},
  "bf16": {"enabled": "auto"},
  "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto", "eps": "auto"}},
  "zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu", "pin_memory": true},
                        "offload_param": {"device": "cpu"}, "reduce_bucket_size": "auto",
                        "max_live_parameters": 0, "max_reuse_distance": 0},
  "gradient_accumulation_steps": "auto", "gradient_clipping": "auto", "train_batch_size": "auto",
  "train_micro_batch_size_per_gpu": "auto", "steps_per_print": 2000})";

TEST(Import, LeavesAutoToTheOtherOptions) {
  const Scratch scratch;
  const std::string yaml = succeed(1, {"import", scratch.write("ds.json", all_auto)}).output;
  EXPECT_THAT(imported_options(yaml),
              testing::UnorderedElementsAre("loss-scale: 65536", "loss-scale-window: 1000",
                                            "loss-scale-hysteresis: 2", "loss-scale-floor: 1",
                                            "zero: 3", "offload-optimizer: host",
                                            "offload-params: host", "weight-decay: 0"));
  for (const char* key : {"optimizer.params.betas", "optimizer.type", "fp16.loss_scale,",
                          "steps_per_print", "pin_memory"}) {
    EXPECT_THAT(yaml, HasSubstr(key));
  }
}

TEST(Import, TranslatesDeepSpeedsOwnValues) {
  const Scratch scratch;
  const Path file = scratch.write("ds.json", R"({
    "train_micro_batch_size_per_gpu": 1, "gradient_accumulation_steps": 2, "gradient_clipping": 0.5,
    "fp16": {"enabled": true, "initial_scale_power": 11, "loss_scale_window": 5000, "hysteresis": 4},
    "optimizer": {"type": "Adam", "params": {"lr": 1e-5, "betas": [0.8, 0.95], "weight_decay": 5e-2}},
    "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_min_lr": 0, "warmup_num_steps": 10,
                  "total_num_steps": 1e2, "warmup_type": "linear"}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "nvme", "nvme_path": "/a: b"},
                          "offload_param": {"device": "cpu"}}})");
  EXPECT_THAT(imported_options(succeed(1, {"import", file, "--ranks", "16"}).output),
              testing::UnorderedElementsAre(
                  "micro-batch: 1", "global-batch: 32", "clip-norm: 0.5", "precision: fp16",
                  "loss-scale: 2048", "loss-scale-window: 5000", "loss-scale-hysteresis: 4",
                  "lr: 0.001", "beta1: 0.8", "beta2: 0.95", "weight-decay: 0.05",
                  "lr-schedule: linear", "warmup-steps: 10", "steps: 100", "zero: 2", "eps: 1e-08",
                  "weight-decay-on: all", "schedule-timing: deepspeed", "warmup-shape: linear",
                  "offload-optimizer: disk", "offload-dir: \"/a: b\""));
}

TEST(Import, MakesARecipeThatTrainsFromLlamaFactorysFiles) {
  const Scratch scratch;
  scratch.write("configs/ds.json", all_auto);
  scratch.write("data/dataset_info.json",
                R"({"mine": {"file_name": "a.csv", "columns": {"prompt": "q", "response": "r"}}})");
  const Path data = scratch.write("data/a.csv", "q,r\na,b\nc,d\ne,f\ng,h\ni,j\nnot read\n");
  const Path file =
      scratch.write("configs/lora/job.yaml", "model_name_or_path: " + fixture("tied").string() + R"(
stage: sft
do_train: true
finetuning_type: lora
lora_rank: 4
lora_dropout: 0.05
lora_target: all
flash_attn: fa2
deepspeed: configs/ds.json
dataset: mine
max_samples: 5
template: phi
cutoff_len: 200
per_device_train_batch_size: 1
learning_rate: 0.0000175
num_train_epochs: 1.0
lr_scheduler_type: polynomial
warmup_steps: 1
weight_decay: 0.005
bf16: true
val_size: 0.05
evaluation_strategy: steps
eval_steps: 2
save_steps: 2
save_total_limit: 4
load_best_model_at_end: true
resume_from_checkpoint: null
hf_hub_token: private
)");
  const std::string yaml = succeed(1, {"import", file, "--ranks=2"}).output;
  EXPECT_THAT(imported_options(yaml),
              testing::IsSupersetOf(
                  Words{"data: " + data.string(), "columns: prompt=q,response=r", "lora-alpha: 8",
                        "lora-targets: all-linear", "global-batch: 2", "precision: bf16",
                        "eval-fraction: 0.05", "eval-every: 2", "keep: 4", "keep-best: loss",
                        "seed: 42", "zero: 3", "lr: 1.75e-05", "lr-schedule: polynomial",
                        "weight-decay: 0", "parse-special-tokens: true", "cut: both"}));
  EXPECT_THAT(yaml,
              AllOf(testing::Not(HasSubstr("loss-scale")), testing::Not(HasSubstr("private"))));
  EXPECT_EQ(succeed(1, {"train", "--config", scratch.write("recipe.yaml", yaml), "--out",
                        scratch / "run"})
                .results()
                .size(),
            2U);
}

TEST(Import, GivesTheRatesOfDeepSpeedsSchedulers) {
  const Json cases = read_json_object(fixture("deepspeed-rates.json")).at("cases");
  ASSERT_EQ(cases.size(), 6U);
  for (const Json& each : cases) {
    SCOPED_TRACE(each.at("config").dump());
    const Scratch scratch;
    const Path config = scratch.write("ds.json", each.at("config").dump());
    const Path recipe = scratch.write("recipe.yaml", succeed(1, {"import", config}).output);
    const std::vector<Json> steps =
        succeed(1,
                {"train", "--config", recipe, "--model", fixture("tied"), "--data",
                 fixture("rows.jsonl"), "--global-batch=1", "--steps=9", "--out", scratch / "run"})
            .results();
    ASSERT_EQ(steps.size(), 9U);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      EXPECT_NEAR(steps[i].at("lr").get<double>(), each.at("rates")[i].get<double>(), 1e-17) << i;
    }
  }
}

TEST(Import, TakesEachSettingFromTheTrainerThatDecidesIt) {
  struct Case {
    std::string factory;
    std::string deepspeed;
    Words options;
  };
  const std::string own = "learning_rate: 0.5\nweight_decay: 0.25\nadam_beta2: 0.5\n";
  for (const auto& [factory, deepspeed, options] : std::vector<Case>{
           {own + "max_grad_norm: 3\n",
            R"({"optimizer": {"type": "AdamW", "params": {"weight_decay": "auto"}}})",
            {"lr: 0.001", "beta2: 0.999", "clip-norm: 1", "weight-decay: 0.25",
             "weight-decay-on: all"}},
           {own,
            R"({"optimizer": {"type": "AdamW", "params": {"torch_adam": true}}})",
            {"weight-decay: 0.01"}},
           {"lr_scheduler_type: constant\nwarmup_steps: 7\n",
            R"({"scheduler": {"type": "WarmupCosineLR",
                "params": {"warmup_num_steps": "auto", "cos_min_ratio": 0.5}}})",
            {"lr-schedule: cosine", "warmup-steps: 7", "lr-floor: 2.5e-05"}},
           {"lr_scheduler_type: inverse_sqrt\nlr_scheduler_kwargs: {timescale: 9}\n",
            "",
            {"lr-schedule: inverse-sqrt", "lr-timescale: 9"}},
           {"lr_scheduler_type: warmup_stable_decay\nmax_steps: 100\nwarmup_ratio: 0.1\n"
            "lr_scheduler_kwargs: {min_lr_ratio: 0.5, decay_type: linear}\n",
            "",
            {"lr-schedule: wsd", "decay-steps: 60", "decay-shape: linear", "lr-floor: 2.5e-05"}},
           {"warmup_steps: 7\n", R"({"scheduler": {"type": "WarmupLR"}})", {"warmup-steps: 1000"}},
           {"fp16: true\n",
            R"({"fp16": {"enabled": "auto", "loss_scale": 128, "hysteresis": 2}})",
            {"loss-scale: 128", "loss-scaling: static"}},
           {"fp16: true\npacking: true\ncutoff_len: 100\nsave_strategy: no\nsave_total_limit: 1\n",
            "",
            {"loss-scale-window: 2000", "loss-scale-hysteresis: 1", "seq-len: 99",
             "save-every: never"}}}) {
    const Scratch scratch;
    Words command{"import", scratch.write("job.yaml", "model_name_or_path: m\n" + factory)};
    if (!deepspeed.empty()) command.push_back(scratch.write("ds.json", deepspeed));
    EXPECT_THAT(imported_options(succeed(1, command).output), testing::IsSupersetOf(options));
  }
}

TEST(Import, ReadsTheColumnsThatLlamaFactoryReads) {
  const Scratch scratch;
  const std::string record = R"({"instruction": "i", "input": "q", "output": "o", "text": "t",
      "system": "s", "history": [["h", "a"]], "other": "x", "messages": [],
      "conversations": [{"from": "human", "value": "u"}, {"from": "gpt", "value": "g"}]})";
  const Json index = Json::parse(R"({
      "a": {"file_name": "train.json"},
      "b": {"file_name": "b/train.json", "columns": {"prompt": "instruction", "response": "output"}},
      "c": {"file_name": "c.json", "columns": {"prompt": "other", "query": "text",
            "response": "input", "system": "output", "history": "history"}},
      "d": {"file_name": "d.json", "formatting": "sharegpt"}})");
  for (const Json& entry : index) {
    scratch.write("data/" + entry.at("file_name").get<std::string>(), Json::parse(record).dump());
  }
  scratch.write("data/dataset_info.json", index.dump());
  const Path job = scratch.write(
      "job.yaml", "model_name_or_path: " + fixture("tied").string() + "\ndataset: a,b,c,d\n");
  const Path recipe = scratch.write("recipe.yaml", succeed(1, {"import", job}).output);
  const Path spelled_out = scratch.write("wanted.jsonl", R"({"prompt": "i\nq", "response": "o"}
{"prompt": "i", "response": "o"}
{"system": "o", "history": [["h", "a"]], "instruction": "x\nt", "output": "q"}
{"prompt": "u", "response": "g"})");
  const std::vector<Json> rows = succeed(1, {"prepare", "--config", recipe, "--show=4"}).results();
  EXPECT_EQ(rows.size(), 4U);
  EXPECT_EQ(rows,
            succeed(1, {"prepare", "--model", fixture("tied"), "--data", spelled_out, "--show=4"})
                .results());
}

TEST(Import, TranslatesToolsMixturesSplitsAndNewTokens) {
  const Scratch scratch;
  scratch.write("data/dataset_info.json", R"({
      "a": {"file_name": "a.json", "formatting": "sharegpt", "columns": {"messages": "m", "tools": "t"}},
      "b": {"hf_hub_url": "org/set", "subset": "en", "split": "train_sft", "formatting": "sharegpt",
            "columns": {"messages": "m", "tools": "t"}}})");
  const Path job = scratch.write("job.yaml", R"(model_name_or_path: m
dataset: a,b
template: qwen3
enable_thinking: false
split_special_tokens: true
mask_history: true
mix_strategy: interleave_over
interleave_probs: 0.75, 0.25
add_special_tokens: <a>, <b>
resize_vocab: true
)");
  EXPECT_THAT(imported_options(succeed(1, {"import", job}).output),
              testing::IsSupersetOf(Words{"  - org/set:en:train_sft", "data-weights: 0.75,0.25",
                                          "columns: prompt=m,response=m,tools=t",
                                          "add-tokens: <a>,<b>", "parse-special-tokens: false",
                                          R"(template-args: "{\"enable_thinking\": false}")"}));
}

TEST(Import, RefusesByNameWhatWouldChangeTheRun) {
  const std::string model = "model_name_or_path: m\n";
  const Scratch shared;
  const Path index = shared.write("dataset_info.json", R"({
      "tags": {"file_name": "a", "formatting": "sharegpt", "tags": {"user_tag": "gpt"}},
      "part": {"file_name": "a", "split": "train[:5]"}})");
  const Path base = shared.copy_model("tied");
  std::filesystem::remove(base / "chat_template.jinja");
  for (
      const auto& [text, names] : std::map<std::string, Words>{
          {model +
               "stage: ppo\nuse_dora: true\nquantization_bit: 8\nlerning_rate: 1\nval_size: 9\n",
           {"stage is ppo", "use_dora", "quantization_bit", "lerning_rate", "val_size"}},
          {model + "mix_strategy: interleave_once\nadd_tokens: a\nmask_history: true\n",
           {"mix_strategy", "add_tokens", "mask_history"}},
          {model + "template: default\nenable_thinking: null\n",
           {"template is default", "enable_thinking"}},
          {"model_name_or_path: " + base.string() + "\ntemplate: llama3\n", {"no chat template"}},
          {model +
               "dataset: tags\neval_dataset: part\ndataset_dir: " + index.parent_path().string(),
           {"user_tag", "it has a split"}},
          {model + "deepspeed: missing.json\n", {"deepspeed is missing.json"}},
          {model + "learning_rate: -1\n", {"--lr"}},
          {model + "a: &a {b: *a}\n", {"nested too deep"}},
          {R"({"optimizer": {"type": "Lamb"}, "tensor_parallel": {"autotp_size": 2}, "train_batch_size": 1.5})",
           {"optimizer.type is Lamb", "autotp_size", "train_batch_size"}},
          {R"({"fp16": {"enabled": true}, "bf16": {"enabled": true}})",
           {"fp16.enabled and bf16.enabled"}},
          {"{\"zero_optimization\": {\n\"stage\": 2,}}", {"line 2"}}}) {
    const Scratch scratch;
    const Outcome outcome = run(program() + Words{"import", scratch.write("settings", text)});
    EXPECT_EQ(outcome.output, "");
    for (const std::string& name : names) EXPECT_THAT(error_of(outcome, 2), HasSubstr(name));
  }
}

}  // namespace
}  // namespace lockstep::test
