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
                        "offload_param": {"device": "cpu"}, "reduce_bucket_size": "auto"},
  "gradient_accumulation_steps": "auto", "gradient_clipping": "auto", "train_batch_size": "auto",
  "train_micro_batch_size_per_gpu": "auto", "steps_per_print": 2000})";

TEST(Import, LeavesAutoToTheOtherOptions) {
  const Scratch scratch;
  const std::string yaml = succeed(1, {"import", scratch.write("ds.json", all_auto)}).output;
  EXPECT_THAT(
      imported_options(yaml),
      testing::UnorderedElementsAre("loss-scale: 65536", "loss-scale-window: 1000",
                                    "loss-scale-hysteresis: 2", "loss-scale-floor: 1", "zero: 3",
                                    "offload-optimizer: host", "offload-params: host"));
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
                  "lr: 1e-05", "beta1: 0.8", "beta2: 0.95", "weight-decay: 0.05",
                  "lr-schedule: linear", "warmup-steps: 10", "steps: 100", "zero: 2",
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
  EXPECT_THAT(
      imported_options(yaml),
      testing::IsSupersetOf(Words{
          "data: " + data.string(), "prompt-field: q", "lora-alpha: 8", "lora-targets: all-linear",
          "global-batch: 2", "precision: bf16", "eval-fraction: 0.05", "eval-every: 2", "keep: 4",
          "keep-best: loss", "seed: 42", "zero: 3", "lr: 1.75e-05", "lr-schedule: polynomial"}));
  EXPECT_THAT(yaml,
              AllOf(testing::Not(HasSubstr("loss-scale")), testing::Not(HasSubstr("private"))));
  EXPECT_EQ(succeed(1, {"train", "--config", scratch.write("recipe.yaml", yaml), "--out",
                        scratch / "run"})
                .results()
                .size(),
            2U);
}

TEST(Import, RefusesByNameWhatWouldChangeTheRun) {
  const std::string model = "model_name_or_path: m\n";
  for (
      const auto& [text, names] : std::map<std::string, Words>{
          {model +
               "stage: dpo\nuse_dora: true\nquantization_bit: 4\nlerning_rate: 1\nval_size: 9\n",
           {"stage is dpo", "use_dora", "quantization_bit", "lerning_rate", "val_size"}},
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
