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
    from.ignore({"zero_optimization.offload_param.*", "zero_optimization.cpu_offload_params"});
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
    to.set("loss-scale-floor", fixed, "fp16.loss_scale");
    to.set("loss-scale-window", 0, "fp16.loss_scale");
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
  from.allow_only_off({"amp.enabled", "torch_autocast.enabled"}, "set --precision instead");
  from.allow_only_off({"*16_master_weights_and_grads", "bf16.bf16_optimizer_states"},
                      "master weights and moments are fp32");
}

void translate_optimizer(ForeignSettings& from, Translation& to) {
  const std::string params = "optimizer.params.";
  const auto type = from.choice(
      "optimizer.type",
      {{"AdamW", "adamw"}, {"Adam", "adam"}, {"FusedAdam", "adam"}, {"CPUAdam", "adam"}});
  to.set("lr", from.number(params + "lr"), params + "lr");
  to.set("eps", from.number(params + "eps"), params + "eps");
  to.set("weight-decay", from.number(params + "weight_decay"), params + "weight_decay");
  if (type && !from.has("optimizer.params.lr") && !from.has("scheduler.params.warmup_max_lr"))
    to.assume("lr", 1e-3);
  if (const std::optional<std::string> betas = from.text(params + "betas")) {
    const std::vector<std::string> both = split_at_commas(*betas);
    if (both.size() != 2) from.refuse(params + "betas", "expected two numbers");
    to.set("beta1", std::strtod(both.front().c_str(), nullptr), params + "betas");
    to.set("beta2", std::strtod(both.back().c_str(), nullptr), params + "betas");
  }
  // DeepSpeed's Adam is AdamW unless this says otherwise.
  const bool decays =
      to.find("weight-decay").value_or("0") != "0" || from.is_auto(params + "weight_decay");
  if (from.flag(params + "adam_w_mode") == false && type == "adam" && decays) {
    from.refuse(params + "adam_w_mode", "weight decay here is decoupled");
  }
  from.allow_only({"optimizer.params.bias_correction"}, {"true"}, "AdamW here corrects its bias");
  from.allow_only_off({"optimizer.params.amsgrad"}, "there is no AMSGrad");
  to.set("clip-norm", from.number("gradient_clipping"), "gradient_clipping");
  if (!from.has("gradient_clipping") && !to.find("clip-norm")) {
    to.warn(
        "with no gradient_clipping, most DeepSpeed versions do not clip; Lockstep does, unless "
        "--clip-norm is 0");
  }
}

void translate_scheduler(ForeignSettings& from, Translation& to) {
  const std::string params = "scheduler.params.";
  const auto decay = from.choice(
      "scheduler.type",
      {{"WarmupLR", "constant"}, {"WarmupDecayLR", "linear"}, {"WarmupCosineLR", "cosine"}});
  if (!decay) return from.ignore({"scheduler.params.*"});
  // As under transformers, this scheduler replaces the trainer's.
  if (to.find("lr-schedule").value_or(*decay) != *decay)
    to.warn("DeepSpeed's scheduler overrides lr_scheduler_type");
  to.unset("lr-schedule");
  to.set("lr-schedule", decay, "scheduler.type");
  if (const std::optional<double> peak = from.number(params + "warmup_max_lr")) {
    to.unset("lr");
    to.set("lr", peak, params + "warmup_max_lr");
  }
  to.set("warmup-steps", from.count(params + "warmup_num_steps"), params + "warmup_num_steps");
  if (!from.has("scheduler.params.warmup_num_steps")) to.assume("warmup-steps", 1000);
  if (const std::optional<Index> steps = from.count(params + "total_num_steps")) {
    to.unset("epochs");
    to.set("steps", steps, params + "total_num_steps");
  }
  from.allow_only({"scheduler.params.warmup_min_*"}, {"0", "auto"}, "warm-up here starts from 0");
  from.allow_only({"scheduler.params.last_batch_iteration"}, {"-1", "auto"},
                  "a run starts at step 1");
  from.choice(params + "warmup_type", {{"linear", ""}});
  if (!from.has("scheduler.params.warmup_type") && to.find("warmup-steps") != "0") {
    to.warn("DeepSpeed warms up along a logarithm by default, and Lockstep along a line");
  }
  if (decay != "cosine") return;
  const double ratio = from.number(params + "cos_min_ratio").value_or(1e-4);
  if (const std::optional<std::string> peak = to.find("lr")) {
    to.set("lr-floor", ratio * std::strtod(peak->c_str(), nullptr), params + "cos_min_ratio");
  } else if (ratio != 0) {
    to.warn(fmt::format("set --lr-floor to {} times --lr", ratio));
  }
}

}  // namespace

void translate_deepspeed(ForeignSettings& from, Translation& to) {
  to.set("global-batch", from.count("train_batch_size"), "train_batch_size");
  to.set("micro-batch", from.count("train_micro_batch_size_per_gpu"),
         "train_micro_batch_size_per_gpu");
  to.set(Translation::accumulation, from.count("gradient_accumulation_steps"),
         "gradient_accumulation_steps");
  translate_optimizer(from, to);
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
               "optimizer.params.torch_adam",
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
