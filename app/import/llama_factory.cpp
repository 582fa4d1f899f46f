#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/import/llama_factory_stage.hpp"
#include "model/core/loss_scale.hpp"

namespace lockstep {
namespace {

void translate_method(ForeignSettings& from, Translation& to) {
  to.set("model", from.text("model_name_or_path"), "model_name_or_path");
  if (from.flag("train_from_scratch") == true) to.set("init", "random", "train_from_scratch");
  const char* precision = "fp32";
  for (const char* key : {"fp16", "bf16", "pure_bf16"}) {
    if (from.flag(key) != true) continue;
    precision = key == std::string_view("fp16") ? "fp16" : "bf16";
    to.set("precision", precision, key);
  }
  to.assume("precision", precision);
  if (from.flag("pure_bf16") == true) to.warn("master weights stay fp32, despite pure_bf16");
  if (const std::optional<bool> keeps = from.flag("disable_gradient_checkpointing")) {
    to.set("recompute", *keeps ? "none" : "full", "disable_gradient_checkpointing");
  }
  if (from.flag("gradient_checkpointing") == true && !to.find("recompute")) {
    to.set("recompute", "full", "gradient_checkpointing");
  }

  if (from.choice("finetuning_type", {{"lora", "lora"}, {"full", "full"}}) == "full") {
    return from.ignore({"lora_*", "create_new_adapter"});
  }
  if (const auto adapter = from.text("adapter_name_or_path")) {
    if (split_at_commas(*adapter).size() > 1)
      from.refuse("adapter_name_or_path", "expected one adapter");
    to.set("adapter", adapter, "adapter_name_or_path");
    return from.ignore({"lora_*"});  // The adapter brings its own.
  }
  from.ignore({"create_new_adapter"});
  const Index rank = from.count("lora_rank").value_or(8);
  to.set("lora-rank", rank, from.has("lora_rank") ? "lora_rank" : Translation::by_default);
  to.set("lora-alpha", from.number("lora_alpha"), "lora_alpha");
  to.assume("lora-alpha", 2 * rank);
  to.set("lora-dropout", from.number("lora_dropout"), "lora_dropout");
  const std::string targets = from.text("lora_target").value_or("all");
  to.set("lora-targets",
         targets == "all" ? "all-linear" : fmt::to_string(fmt::join(split_at_commas(targets), ",")),
         from.has("lora_target") ? "lora_target" : Translation::by_default);
}

void translate_quantization(ForeignSettings& from, Translation& to) {
  const std::optional<std::string> type = from.choice("quantization_bit", {{"4", "nf4"}});
  if (!type) return;
  if (!to.find("lora-rank") && !to.find("adapter"))
    return from.refuse("quantization_bit", "it needs finetuning_type: lora");
  to.set("quantize", type, "quantization_bit");
  from.choice("quantization_method", {{"bnb", ""}, {"bitsandbytes", ""}});
  from.choice("quantization_type", {{"nf4", ""}});
  if (from.flag("double_quantization") != false)
    to.warn("the scales of NF4 are not quantised in turn here, despite double_quantization");
}

void translate_updates(ForeignSettings& from, Translation& to) {
  for (const auto& [key, option] : {std::pair{"learning_rate", "lr"},
                                    {"adam_beta1", "beta1"},
                                    {"adam_beta2", "beta2"},
                                    {"adam_epsilon", "eps"},
                                    {"weight_decay", "weight-decay"},
                                    {"max_grad_norm", "clip-norm"}}) {
    to.set(option, from.number(key), key);
  }
  to.assume("lr", 5e-5);
  to.assume("clip-norm", 1);
  for (const auto& [key, option] : {std::pair{"per_device_train_batch_size", "micro-batch"},
                                    {"gradient_accumulation_steps", Translation::accumulation},
                                    {"seed", "seed"}}) {
    to.set(option, from.count(key), key);
  }
  if (from.flag("disable_shuffling") == true) to.set("shuffle", false, "disable_shuffling");
  if (from.number("max_steps") > 0) {
    to.set("steps", from.count("max_steps"), "max_steps");
    from.ignore({"num_train_epochs"});
  } else {
    to.set("epochs", from.number("num_train_epochs"), "num_train_epochs");
  }
  from.allow_only({"optim"},
                  {"adamw_torch", "adamw_torch_fused", "adamw_apex_fused", "paged_adamw_32bit"},
                  "for 8-bit moments, remove it and give --moments int8");
}

void translate_warmup(ForeignSettings& from, Translation& to) {
  const double warmup = from.number("warmup_steps").value_or(0);
  if (warmup > 0) {
    to.set(warmup < 1 ? "warmup-ratio" : "warmup-steps", warmup, "warmup_steps");
    from.ignore({"warmup_ratio"});
  } else {
    to.set("warmup-ratio", from.number("warmup_ratio"), "warmup_ratio");
  }
}

/// LLaMA-Factory gives the stable phase a third of the steps after the warm-up, unless it is told.
void translate_wsd(ForeignSettings& from, Translation& to) {
  const std::string kwargs = "lr_scheduler_kwargs.";
  const auto steps = static_cast<Index>(to.find_number("steps").value_or(0));
  const auto warmup =
      static_cast<Index>(to.find_number("warmup-steps")
                             .value_or(std::ceil(static_cast<double>(steps) *
                                                 to.find_number("warmup-ratio").value_or(0))));
  const Index left = steps - warmup;
  const Index stable = from.count(kwargs + "num_stable_steps").value_or(left / 3);
  const Index decay = from.count(kwargs + "num_decay_steps").value_or(left - left / 3);
  if (steps == 0 || stable + decay != left) {
    from.refuse("lr_scheduler_type",
                "it needs max_steps, which its warm-up, stable and decay steps must add up to");
  }
  to.set("decay-steps", decay, kwargs + "num_decay_steps");
  to.set("decay-shape",
         from.choice(kwargs + "decay_type",
                     {{"cosine", "cosine"}, {"linear", "linear"}, {"1-sqrt", "1-sqrt"}}),
         kwargs + "decay_type");
  if (const std::optional<double> share = from.number(kwargs + "min_lr_ratio"))
    to.set("lr-floor", *share * to.find_number("lr").value(), kwargs + "min_lr_ratio");
  from.allow_only({"lr_scheduler_kwargs.warmup_type"}, {"linear"}, "the warm-up here is linear");
}

void translate_schedule(ForeignSettings& from, Translation& to) {
  to.set("lr-schedule",
         from.choice("lr_scheduler_type", {{"linear", "linear"},
                                           {"cosine", "cosine"},
                                           {"polynomial", "polynomial"},
                                           {"constant", "constant"},
                                           {"constant_with_warmup", "constant"},
                                           {"cosine_with_min_lr", "cosine"},
                                           {"inverse_sqrt", "inverse-sqrt"},
                                           {"warmup_stable_decay", "wsd"}}),
         "lr_scheduler_type");
  const std::string type = in_lower_case(from.text("lr_scheduler_type").value_or(""));
  if (type == "constant") {
    // transformers' constant schedule has no warm-up.
    return from.ignore({"warmup_steps", "warmup_ratio", "lr_scheduler_kwargs.*"});
  }
  translate_warmup(from, to);
  const std::string kwargs = "lr_scheduler_kwargs.";
  if (type == "polynomial") to.set("lr-floor", from.number(kwargs + "lr_end"), kwargs + "lr_end");
  if (type == "inverse_sqrt")
    to.set("lr-timescale", from.count(kwargs + "timescale"), kwargs + "timescale");
  if (type == "warmup_stable_decay") translate_wsd(from, to);
  if (type == "cosine_with_min_lr") {
    to.set("lr-floor", from.number(kwargs + "min_lr"), kwargs + "min_lr");
    if (const std::optional<double> share = from.number(kwargs + "min_lr_rate")) {
      to.set("lr-floor", *share * to.find_number("lr").value(), kwargs + "min_lr_rate");
    }
  }
  from.allow_only({"lr_scheduler_kwargs.power"}, {"1"}, "the polynomial here is of degree 1");
  from.allow_only({"lr_scheduler_kwargs.num_cycles"}, {"0.5"}, "the cosine here falls once");
}

/// Without DeepSpeed, fp16 has PyTorch's scaler, which has no floor.
void assume_pytorchs_scaler(Translation& to) {
  to.assume("loss-scale-window", 2000);
  to.assume("loss-scale-hysteresis", 1);
  to.assume("loss-scale-floor", 1 / LossScaling::ceiling);
}

/// For saving or evaluating.
void translate_interval(ForeignSettings& from, Translation& to, const std::string& option,
                        const std::string& strategy_key, const std::string& steps_key,
                        const std::string& usual_strategy) {
  // YAML 1.1 reads "no" as false.
  const std::string strategy =
      from.choice(strategy_key,
                  {{"no", "no"}, {"false", "no"}, {"steps", "steps"}, {"epoch", "epoch"}})
          .value_or(usual_strategy);
  if (strategy == "epoch") to.set(option, "epoch", strategy_key);
  if (strategy == "no" && option == "save-every") to.set(option, "never", strategy_key);
  if (strategy != "steps") return from.ignore({steps_key.c_str()});
  to.set(option, from.count(steps_key), steps_key);
  if (option == "eval-every" && !to.find(option))
    to.set(option, from.count("logging_steps"), "logging_steps");
  to.assume(option, 500);
}

void translate_output(ForeignSettings& from, Translation& to) {
  to.set("out", from.text("output_dir"), "output_dir");
  translate_interval(from, to, "save-every", "save_strategy", "save_steps", "steps");
  from.ignore({"logging_*"});
  translate_interval(from, to, "eval-every",
                     from.has("evaluation_strategy") ? "evaluation_strategy" : "eval_strategy",
                     "eval_steps", "no");
  if (const std::optional<Index> kept = from.count("save_total_limit");
      kept > 0 && to.find("save-every") != "never") {
    to.set("keep", kept, "save_total_limit");
  }
  if (from.flag("load_best_model_at_end") != true) {
    return from.ignore({"metric_for_best_model", "greater_is_better"});
  }
  from.choice("metric_for_best_model", {{"loss", ""}, {"eval_loss", ""}});
  from.allow_only_off({"greater_is_better"}, "the best loss is the lowest");
  to.set("keep-best", "loss", "load_best_model_at_end");
}

void refuse_other_methods(ForeignSettings& from) {
  from.allow_only({"do_train"}, {"true"}, "only training is imported");
  from.allow_only({"ignore_pad_token_for_loss"}, {"true"}, "there is no padding here");
  from.allow_only({"average_tokens_across_devices"}, {"true"}, "the loss here is over all ranks");
  from.allow_only({"model_revision"}, {"main"}, "give that revision's folder as --model");
  from.allow_only_off({"resume_from_checkpoint"}, "a run resumes from its own --out");
  from.allow_only_off({"fp8"}, "products here have 16 or 32 bits");
  from.allow_only_off({"train_on_prompt"}, "the targets here are the assistant's turns");
  from.allow_only_off({"add_tokens"}, "new tokens here are special; use add_special_tokens");
  from.allow_only_off({"use_dora", "use_rslora", "pissa_init", "loraplus_lr_ratio",
                       "additional_target", "create_new_adapter"},
                      "only plain LoRA is here");
  from.allow_only_off({"use_galore", "use_apollo", "use_badam", "use_adam_mini", "use_muon"},
                      "the optimizers here are AdamW and, with --optimizer muon, PyTorch's Muon");
  from.allow_only_off({"use_*_loss", "label_smoothing_factor", "neftune_noise_alpha"},
                      "the loss here is plain cross-entropy");
  from.allow_only_off({"resize_vocab", "rope_scaling", "shift_attn", "mixture_of_depths",
                       "use_llama_pro", "adapter_name_or_path"},
                      "the model here is as its folder has it");
  from.allow_only_off(
      {"predict_with_generate", "do_predict", "compute_accuracy", "early_stopping_steps",
       "eval_on_each_dataset", "dataloader_drop_last", "group_by_length", "push_to_hub",
       "default_system", "tokenized_path", "fsdp", "use_kt"},
      "Lockstep has no such option");
}

}  // namespace

void translate_llama_factory(ForeignSettings& from, const std::optional<ForeignSettings>& deepspeed,
                             Translation& to) {
  if (!from.has("model_name_or_path")) {
    from.refuse("model_name_or_path", "expected LLaMA-Factory's settings, or DeepSpeed's");
  }
  const FactoryStage stage = read_factory_stage(from);
  translate_method(from, to);
  translate_quantization(from, to);
  translate_factory_stage(from, stage, to);
  translate_llama_factory_data(from, stage, to);
  translate_updates(from, to);
  if (deepspeed && deepspeed->has("scheduler.type")) {
    // DeepSpeed's scheduler takes the place of this one, and may ask for its warm-up.
    from.ignore({"lr_scheduler_*"});
    translate_warmup(from, to);
  } else {
    translate_schedule(from, to);
  }
  if (!deepspeed && to.find("precision") == "fp16") assume_pytorchs_scaler(to);
  translate_output(from, to);
  refuse_other_methods(from);
  // These choose kernels, caches, workers and logs, or tune what is off or refused above.
  from.ignore({"trust_remote_code",
               "low_cpu_mem_usage",
               "flash_attn",
               "use_fast_tokenizer",
               "use_unsloth*",
               "enable_liger_kernel",
               "use_v1_kernels",
               "use_reentrant_gc",
               "gradient_checkpointing_kwargs*",
               "upcast_*",
               "use_cache",
               "use_kv_cache",
               "tf32",
               "torch_compile*",
               "cache_dir",
               "*_hub_token",
               "print_param_status",
               "overwrite_cache",
               "overwrite_output_dir",
               "preprocessing_*",
               "dataloader_*",
               "data_shared_file_system",
               "streaming",
               "buffer_size",
               "data_seed",
               "ddp_*",
               "ray_*",
               "report_to",
               "run_name",
               "plot_loss",
               "log_level*",
               "disable_tqdm",
               "include_*",
               "use_swanlab",
               "swanlab_*",
               "save_only_model",
               "save_safetensors",
               "save_on_each_node",
               "do_eval",
               "per_device_eval_batch_size",
               "eval_accumulation_steps",
               "remove_unused_columns",
               "preserve_thinking",
               "enable_torch_profiler",
               "profile*",
               "freeze_*",
               "image_*",
               "video_*",
               "audio_*",
               "media_dir",
               "quantization_method",
               "quantization_type",
               "double_quantization",
               "fp8_*",
               "galore_*",
               "apollo_*",
               "badam_*",
               "pissa_iter",
               "pissa_convert"});
}

void assume_llama_factory_defaults(Translation& to) {
  to.assume("micro-batch", 8);
  to.assume("lr-schedule", "linear");
  to.assume("seed", 42);
  if (!to.find("steps")) to.assume("epochs", 3);
  if (to.find("warmup-steps")) to.unset("warmup-ratio");
}

}  // namespace lockstep
