// The rules that relate the options of a recipe's training to each other.
#include <fmt/core.h>

#include "app/options/processor_options.hpp"
#include "app/recipe/training_recipe.hpp"
#include "model/core/errors.hpp"
#include "model/core/gpus.hpp"

namespace lockstep {
namespace {

/// Of two options that say the same in two ways, whether the second counts. The command line wins.
bool takes_second(const Options& options, const char* first, const char* second) {
  if (!options.has(first) || !options.has(second)) return options.has(second);
  if (options.on_command_line(first) == options.on_command_line(second)) {
    const std::string place = options.on_command_line(second) ? "" : options.origin(second) + ": ";
    throw InputError(fmt::format("{}give either --{} or --{}, not both", place, first, second));
  }
  return options.on_command_line(second);
}

/// Whether the option counts. A file's value does not, once the command line has replaced the
/// schedule that it was written for.
bool schedule_takes(const Options& options, const std::string& name, bool applies,
                    const char* needs) {
  if (!options.has(name)) return false;
  const std::optional<std::string> replaced = options.overruled("lr-schedule");
  const bool is_left_over =
      replaced && *replaced != options.text("lr-schedule") && !options.on_command_line(name);
  if (applies || is_left_over) return applies;
  throw InputError(fmt::format("{} needs {}", options.origin(name), needs));
}

void settle_cooldown(const Options& options, Schedule& schedule, double& ratio) {
  constexpr double usual_wsd_ratio = 0.1;
  const bool is_wsd = schedule.decay == Decay::wsd;
  const bool was_wsd = !is_wsd && options.overruled("lr-schedule") == "wsd";
  const bool by_ratio = takes_second(options, "decay-steps", "decay-ratio");
  const std::string length = by_ratio ? "decay-ratio" : "decay-steps";
  const bool applies =
      schedule.decay != Decay::constant && (!was_wsd || options.on_command_line(length));
  const bool is_given = schedule_takes(options, length, applies, "--lr-schedule wsd");
  if (!is_given || by_ratio) schedule.cooldown.steps = 0;
  if (!is_given || !by_ratio) ratio = is_wsd && !is_given ? usual_wsd_ratio : 0;
  schedule_takes(options, "decay-shape", is_given || is_wsd, "--lr-schedule wsd or --decay-steps");
}

void settle_curve(const Options& options, Schedule& schedule) {
  if (!schedule_takes(options, "lr-timescale", schedule.decay == Decay::inverse_sqrt,
                      "--lr-schedule inverse-sqrt"))
    schedule.timescale.reset();
  if (!schedule_takes(options, "schedule-steps", schedule.curve_follows_length(),
                      "--lr-schedule linear, cosine or polynomial"))
    schedule.span.reset();
  // As in transformers.
  if (schedule.decay == Decay::wsd && schedule.end() > 0 && !options.has("warmup-from"))
    schedule.start_share = schedule.end() / schedule.peak;
}

void settle_floor(const Options& options, Schedule& schedule) {
  if (schedule.decay == Decay::constant) {
    if (options.on_command_line("lr-floor"))
      throw InputError("--lr-floor needs an --lr-schedule that decays");
    schedule.floor.reset();
  } else if (schedule.floor) {
    if (schedule.end() > schedule.peak) options.reject("lr-floor", "at most --lr");
  } else if (schedule.decay == Decay::polynomial && schedule.peak <= schedule.end()) {
    options.reject("lr", "a rate above 1e-7, where the polynomial schedule ends");
  }
}

void check_loss_scaling(const Options& options, const LossScaling& scaling, bool is_static) {
  for (const char* name : {"loss-scale-window", "loss-scale-hysteresis", "loss-scale-floor"}) {
    if (is_static && options.on_command_line(name))
      throw InputError(fmt::format("--{} needs --loss-scaling dynamic", name));
  }
  if (!is_static && scaling.initial < scaling.floor) {
    throw InputError(fmt::format("--loss-scale is {}, which is under the --loss-scale-floor of {}",
                                 scaling.initial, scaling.floor));
  }
}

void settle_precision(const Options& options, DType& precision) {
  const bool is_gpu = ProcessorOptions::read(options, 1).is_gpu;
  // A build runs on one generation of GPU, so it knows without looking.
  const int architecture = built_architecture().value_or(first_bf16_architecture);
  const bool lacks_bf16 = is_gpu && architecture < first_bf16_architecture;
  if (!options.has("precision")) {
    const DType narrow = lacks_bf16 ? DType::fp16 : DType::bf16;
    precision = is_gpu ? narrow : DType::fp32;
  } else if (precision == DType::bf16 && lacks_bf16) {
    options.reject("precision", fmt::format("fp16 or fp32, since this build is for sm_{} GPUs such "
                                            "as the V100, and bf16 needs an A100 or later",
                                            architecture));
  }
}

}  // namespace

void TrainingRecipe::settle_training(const Options& options) {
  if (takes_second(options, "micro-batch", "micro-batch-tokens") || micro_batch == 0) {
    micro_batch = 0;
  } else {
    micro_batch_tokens = 0;
  }
  if (takes_second(options, "steps", "epochs")) steps = 0;
  if (takes_second(options, "warmup-steps", "warmup-ratio")) {
    schedule.warmup_steps = 0;
  } else {
    warmup_ratio = 0;
  }
  settle_floor(options, schedule);
  settle_cooldown(options, schedule, decay_ratio);
  settle_curve(options, schedule);
  for (const char* name : {"muon-momentum", "muon-scaling", "muon-lr"}) {
    const bool is_overruled =
        options.on_command_line("optimizer") && !options.on_command_line(name);
    if (!uses_muon && options.has(name) && !is_overruled)
      throw InputError(fmt::format("--{} needs --optimizer muon", name));
  }
  if (uses_muon && muon_peak_rate && schedule.peak == 0)
    options.reject("lr", "a rate above 0, whose schedule --muon-lr follows");
  if (options.has("clip-warmup-steps") != options.has("clip-warmup-factor"))
    throw InputError("--clip-warmup-steps and --clip-warmup-factor need each other");
  settle_precision(options, precision);
  check_loss_scaling(options, loss_scaling, has_static_loss_scale);
  if (precision != DType::fp16) schedule_counts_updates = false;
}

void TrainingRecipe::resolve_schedule() {
  // Exactly as transformers rounds its warm-up.
  const auto share_of_steps = [&](double ratio) {
    return static_cast<Index>(std::ceil(static_cast<double>(steps) * ratio));
  };
  if (warmup_ratio > 0) schedule.warmup_steps = share_of_steps(warmup_ratio);
  if (decay_ratio > 0) {
    schedule.cooldown.steps = std::clamp<Index>(steps - schedule.warmup_steps, 0,
                                                share_of_steps(decay_ratio * (1 - 1e-14)));
  }
  if (schedule.cooldown.steps <= steps) return;
  throw InputError(fmt::format("--decay-steps: expected at most the run's {} steps, found {}",
                               steps, schedule.cooldown.steps));
}

}  // namespace lockstep
