#include <cmath>

#include "app/import/translation.hpp"

namespace lockstep {
namespace {

void translate_zero(ForeignSettings& from, Translation& to) {
  const std::string zero = "zero_optimization.";
  const std::optional<Index> stage = from.count(zero + "stage");
  if (!from.is_auto(zero + "stage")) to.set("zero", stage.value_or(0), zero + "stage");
  for (const auto& [block, older, option] :
       {std::tuple{"offload_optimizer", "cpu_offload", "offload-optimizer"},
        {"offload_param", "cpu_offload_param", "offload-params"},
        {"offload_param", "cpu_offload_params", "offload-params"}}) {
    const std::string key = zero + block + ".device";
    to.set(option, from.choice(key, {{"none", "none"}, {"cpu", "host"}, {"nvme", "disk"}}), key);
    if (from.flag(zero + older) == true) to.set(option, "host", zero + older);
    const std::string folder = zero + block + ".nvme_path";
    if (to.find(option) == "disk" && !to.find("offload-dir")) {
      to.set("offload-dir", from.text(folder), folder);
    } else {
      from.ignore({folder.c_str()});
    }
  }
  // DeepSpeed offloads parameters at stage 3 only.
  if (stage && stage != 3) {
    to.unset("offload-params");
    from.ignore({"zero_optimization.offload_param.*", "zero_optimization.cpu_offload_param*"});
  }
  if (from.number(zero + "mics_shard_size") > 0) {
    to.set("shard-size", from.count(zero + "mics_shard_size"), zero + "mics_shard_size");
  }
  const char* on_host = "activation_checkpointing.cpu_checkpointing";
  if (from.flag(on_host) == true) to.set("offload-activations", "host", on_host);
  from.allow_only_off({"zero_optimization.zero_quantized_*"}, "transfers here are exact");
}

void translate_loss_scale(ForeignSettings& from, Translation& to) {
  if (const std::optional<double> fixed = from.number("fp16.loss_scale"); fixed > 0) {
    to.set("loss-scale", fixed, "fp16.loss_scale");
    to.set("loss-scaling", "static", "fp16.loss_scale");
    from.ignore({"fp16.initial_scale_power", "fp16.loss_scale_window", "fp16.*hysteresis",
                 "fp16.min_loss_scale"});
    return;
  }
  if (const std::optional<double> power = from.number("fp16.initial_scale_power")) {
    to.set("loss-scale", std::exp2(*power), "fp16.initial_scale_power");
  }
  to.set("loss-scale-window", from.count("fp16.loss_scale_window"), "fp16.loss_scale_window");
  to.set("loss-scale-hysteresis", from.count("fp16.hysteresis"), "fp16.hysteresis");
  to.set("loss-scale-floor", from.number("fp16.min_loss_scale"), "fp16.min_loss_scale");
  from.allow_only_off({"fp16.consecutive_hysteresis"},
                      "a clean step does not restore the hysteresis");
}

void translate_precision(ForeignSettings& from, Translation& to) {
  bool is_open = false;
  for (const auto& [key, precision] : {std::pair{"fp16.enabled", "fp16"},
                                       {"bf16.enabled", "bf16"},
                                       {"bfloat16.enabled", "bf16"}}) {
    const std::optional<bool> is_on = from.flag(key);
    if (is_on == true) to.set("precision", precision, key);
    if (is_on == false && to.find("precision") == precision)
      from.refuse(key, "the other file turns it on");
    is_open |= from.is_auto(key);
  }
  if (!is_open) to.assume("precision", "fp32");
  if (to.find("precision") == "fp16" || (from.is_auto("fp16.enabled") && !to.find("precision"))) {
    translate_loss_scale(from, to);
  } else {
    from.ignore({"fp16.*scale*", "fp16.*hysteresis"});
  }
  from.allow_only({"amp.enabled", "torch_autocast.enabled"}, {"false", "auto"},
                  "set --precision instead");
  from.allow_only_off({"*16_master_weights_and_grads", "bf16.bf16_optimizer_states"},
                      "master weights and moments are fp32");
}

/// What DeepSpeed's own optimizer is not given, it does not take from the trainer either.
void translate_optimizer(ForeignSettings& from, Translation& to) {
  const std::string params = "optimizer.params.";
  const auto type = from.choice(
      "optimizer.type",
      {{"AdamW", "adamw"}, {"Adam", "adam"}, {"FusedAdam", "adam"}, {"CPUAdam", "adam"}});
  if (!from.has("optimizer.type")) return;
  const bool is_decoupled = from.flag(params + "adam_w_mode") != false || type == "adamw";
  // PyTorch's AdamW alone decays unasked.
  const bool is_pytorchs = from.flag(params + "torch_adam") == true && is_decoupled;
  const auto translate = [&](const std::string& name, const char* option, double usual) {
    const std::string key = params + name;
    to.set(option, from.number(key), key);
    if (!from.has(key.c_str())) to.overrule(option, usual, "the default of " + key);
  };
  translate("lr", "lr", 1e-3);
  translate("eps", "eps", 1e-8);
  translate("weight_decay", "weight-decay", is_pytorchs ? 0.01 : 0);
  if (const std::optional<std::string> betas = from.text(params + "betas")) {
    const std::vector<std::string> both = split_at_commas(*betas);
    if (both.size() != 2) return from.refuse(params + "betas", "expected two numbers");
    to.set("beta1", as_number(both.front()), params + "betas");
    to.set("beta2", as_number(both.back()), params + "betas");
    if (!as_number(both.front()) || !as_number(both.back()))
      from.refuse(params + "betas", "expected two numbers");
  } else if (!from.is_auto(params + "betas")) {
    to.overrule("beta1", 0.9, "the default of " + params + "betas");
    to.overrule("beta2", 0.999, "the default of " + params + "betas");
  }
  if (to.find_number("weight-decay") > 0 || from.is_auto(params + "weight_decay")) {
    if (!is_decoupled) from.refuse(params + "adam_w_mode", "weight decay here is decoupled");
    // It gets all parameters as one group.
    to.set("weight-decay-on", "all", "optimizer.type");
  }
  from.allow_only({"optimizer.params.bias_correction"}, {"true"}, "AdamW here corrects its bias");
  from.allow_only_off({"optimizer.params.amsgrad"}, "there is no AMSGrad");
}

void translate_clipping(ForeignSettings& from, Translation& to) {
  to.set("clip-norm", from.number("gradient_clipping"), "gradient_clipping");
  if (from.has("gradient_clipping")) return;
  to.overrule("clip-norm", 1, "the default of gradient_clipping");
  to.warn("with no gradient_clipping, DeepSpeed before 0.19.3 does not clip: give --clip-norm 0");
}

/// `WarmupLR` and `WarmupDecayLR` have rates of their own.
void translate_rates(ForeignSettings& from, bool decays, Translation& to) {
  const char* most = "scheduler.params.warmup_max_lr";
  const char* least = "scheduler.params.warmup_min_lr";
  if (const std::optional<double> peak = from.number(most)) {
    to.overrule("lr", *peak, most);
  } else if (decays && !from.has(most)) {
    to.overrule("lr", 1e-3, fmt::format("the default of {}", most));
  }
  const double start = from.number(least).value_or(0);
  if (start == 0) return;
  const double peak = to.find_number("lr").value_or(0);
  if (peak <= 0) return from.refuse(least, "it needs a number as warmup_max_lr");
  to.set("warmup-from", start / peak, least);
  if (decays) to.set("lr-floor", start, least);
}

/// `WarmupCosineLR` has shares of the optimizer's rate.
void translate_rate_shares(ForeignSettings& from, Translation& to) {
  const char* start = "scheduler.params.warmup_min_ratio";
  const char* end = "scheduler.params.cos_min_ratio";
  if (const std::optional<double> share = from.number(start); share != 0) {
    to.set("warmup-from", share, start);
  }
  const double share = from.number(end).value_or(1e-4);
  if (const std::optional<double> peak = to.find_number("lr")) {
    to.set("lr-floor", share * *peak, end);
  } else if (share != 0) {
    to.warn(fmt::format("set --lr-floor to {} times --lr", share));
  }
}

void translate_scheduler(ForeignSettings& from, Translation& to) {
  const auto decay = from.choice(
      "scheduler.type",
      {{"WarmupLR", "constant"}, {"WarmupDecayLR", "linear"}, {"WarmupCosineLR", "cosine"}});
  if (!from.has("scheduler.type")) return;
  if (!decay) return from.ignore({"scheduler.params.*"});
  to.set("lr-schedule", decay, "scheduler.type");
  to.set("schedule-timing", "deepspeed", "scheduler.type");
  const char* shape = "scheduler.params.warmup_type";
  to.set("warmup-shape", from.choice(shape, {{"linear", "linear"}, {"log", "log"}}), shape);
  to.assume("warmup-shape", "log");
  const char* warmup = "scheduler.params.warmup_num_steps";
  to.set("warmup-steps", from.count(warmup), warmup);
  if (!from.has(warmup))
    to.overrule("warmup-steps", 1000, fmt::format("the default of {}", warmup));
  const char* length = "scheduler.params.total_num_steps";
  if (const std::optional<Index> steps = from.count(length)) {
    to.unset("epochs");
    to.set("steps", steps, length);
  }
  from.allow_only({"scheduler.params.last_batch_iteration"}, {"-1", "auto"},
                  "a run starts at step 1");
  if (decay == "cosine") {
    translate_rate_shares(from, to);
  } else {
    translate_rates(from, decay == "linear", to);
  }
}

}  // namespace

void translate_deepspeed(ForeignSettings& from, Translation& to) {
  to.set("global-batch", from.count("train_batch_size"), "train_batch_size");
  to.set("micro-batch", from.count("train_micro_batch_size_per_gpu"),
         "train_micro_batch_size_per_gpu");
  to.set(Translation::accumulation, from.count("gradient_accumulation_steps"),
         "gradient_accumulation_steps");
  if (from.is_auto("gradient_accumulation_steps") && !to.find("model") && to.find("micro-batch") &&
      !to.find("global-batch")) {
    to.warn("multiply global-batch by the gradient_accumulation_steps that \"auto\" stands for");
  }
  translate_optimizer(from, to);
  translate_clipping(from, to);
  translate_scheduler(from, to);
  translate_precision(from, to);
  translate_zero(from, to);
  from.allow_only(
      {"tensor_parallel.autotp_size", "tensor_parallel.tp_size", "sequence_parallel_size"},
      {"0", "1"}, "Lockstep shards state, and not layers or rows");
  // Lockstep sizes its own buffers, sums exactly, and logs every step.
  from.ignore({"zero_optimization.allgather_*",
               "zero_optimization.reduce_*",
               "zero_optimization.overlap_comm",
               "zero_optimization.contiguous_gradients",
               "zero_optimization.round_robin_gradients",
               "zero_optimization.sub_group_size",
               "zero_optimization.stage3_*",
               "zero_optimization.prefetch_bucket_size",
               "zero_optimization.*_threshold",
               "zero_optimization.max_live_parameters",
               "zero_optimization.max_reuse_distance",
               "zero_optimization.use_all_reduce_for_fetch_params",
               "zero_optimization.leaf_module.*",
               "zero_optimization.log_trace_cache_warnings",
               "zero_optimization.enable_sanity_checks",
               "zero_optimization.override_module_apply",
               "zero_optimization.pipeline_loading_checkpoint",
               "zero_optimization.*.pin_memory",
               "zero_optimization.*.buffer_*",
               "zero_optimization.*.max_in_cpu",
               "zero_optimization.*.pipeline*",
               "zero_optimization.*.fast_init",
               "zero_optimization.*.ratio",
               "zero_optimization.cpu_offload_use_pin_memory",
               "zero_optimization.memory_efficient_linear",
               "zero_optimization.zero_hpz_partition_size",
               "zero_optimization.mics_hierarchical_params_gather",
               "zero_optimization.ignore_unused_parameters",
               "zero_optimization.find_unused_parameters",
               "zero_optimization.elastic_checkpoint",
               "zero_optimization.load_from_fp32_weights",
               "zero_optimization.legacy_stage1",
               "zero_optimization.use_multi_rank_bucket_allreduce",
               "zero_optimization.gather_16bit_weights_on_model_save",
               "zero_allow_untested_optimizer",
               "zero_force_ds_cpu_optimizer",
               "optimizer.params.fused",
               "optimizer.legacy_fusion",
               "fp16.auto_cast",
               "fp16.opt_level",
               "amp.opt_level",
               "bf16.immediate_grad_update",
               "bf16.check_grad_overflow",
               "activation_checkpointing.partition_activations",
               "activation_checkpointing.contiguous_*",
               "activation_checkpointing.number_checkpoints",
               "activation_checkpointing.synchronize_*",
               "activation_checkpointing.profile",
               "aio.*",
               "communication_data_type",
               "data_types.*",
               "prescale_gradients",
               "gradient_predivide_factor",
               "sparse_gradients",
               "disable_allgather",
               "checkpoint.*",
               "compile.*",
               "steps_per_print",
               "wall_clock_breakdown",
               "memory_breakdown",
               "dump_state",
               "flops_profiler.*",
               "tensorboard.*",
               "wandb.*",
               "comet.*",
               "csv_monitor.*",
               "monitor_config.*",
               "comms_logger.*",
               "comms_config.*"});
}

}  // namespace lockstep
