#include "app/recipe/recipe.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <limits>

#include "app/recipe/schedule_recipe.hpp"
#include "model/core/errors.hpp"
#include "model/core/gpus.hpp"

namespace lockstep {
namespace {

constexpr Index most_rows = Index{1} << 24;
constexpr Index most_steps = Schedule::most_steps;

std::vector<std::string> decayed_names() { return {"matrices", "linear", "weights", "all"}; }

/// Of two options that say the same in two ways, whether the second counts. The command line wins.
bool takes_second(const Options& options, const char* first, const char* second) {
  if (!options.has(first) || !options.has(second)) return options.has(second);
  if (options.on_command_line(first) == options.on_command_line(second)) {
    throw InputError(fmt::format("give either --{} or --{}, not both", first, second));
  }
  return options.on_command_line(second);
}

void read_length(const Options& options, Recipe& recipe) {
  recipe.steps = options.integer("steps", 1, most_steps, 0);
  recipe.epochs = options.real("epochs", Range::positive, 1);
  if (recipe.epochs > 1e6) options.reject("epochs", "at most a million");
  if (takes_second(options, "steps", "epochs")) recipe.steps = 0;
  if (!takes_second(options, "warmup-steps", "warmup-ratio")) return;
  recipe.schedule.warmup_steps = 0;
  recipe.warmup_ratio = options.real("warmup-ratio", Range::not_negative, 0);
  if (recipe.warmup_ratio > 1) options.reject("warmup-ratio", "a number from 0 to 1");
}

AdamWSettings read_adamw(const Options& options) {
  const AdamWSettings usual;
  return {options.real("beta1", Range::fraction, usual.beta1),
          options.real("beta2", Range::fraction, usual.beta2),
          options.real("eps", Range::positive, usual.epsilon),
          options.real("weight-decay", Range::not_negative, usual.weight_decay),
          options.real("clip-norm", Range::not_negative, usual.clip_norm)};
}

ClipWarmup read_clip_warmup(const Options& options) {
  if (options.has("clip-warmup-steps") != options.has("clip-warmup-factor")) {
    throw InputError("--clip-warmup-steps and --clip-warmup-factor need each other");
  }
  return {options.integer("clip-warmup-steps", 0, most_steps, 0),
          options.real("clip-warmup-factor", Range::positive, 1)};
}

LossScaling read_loss_scaling(const Options& options, bool is_static) {
  const LossScaling usual;
  const LossScaling scaling{
      options.real("loss-scale", Range::positive, usual.initial),
      options.integer("loss-scale-window", 0, most_steps, usual.window),
      options.integer("loss-scale-hysteresis", 1, most_steps, usual.hysteresis),
      options.real("loss-scale-floor", Range::positive, usual.floor)};
  if (scaling.floor < 1 / LossScaling::ceiling)
    options.reject("loss-scale-floor", "at least 2^-64");
  if (scaling.initial > LossScaling::ceiling) options.reject("loss-scale", "at most 2^64");
  if (is_static) {
    if (scaling.initial < 1 / LossScaling::ceiling) options.reject("loss-scale", "at least 2^-64");
    for (const char* name : {"loss-scale-window", "loss-scale-hysteresis", "loss-scale-floor"}) {
      if (options.on_command_line(name))
        throw InputError(fmt::format("--{} needs --loss-scaling dynamic", name));
    }
  } else if (scaling.initial < scaling.floor) {
    throw InputError(fmt::format("--loss-scale is {}, which is under the --loss-scale-floor of {}",
                                 scaling.initial, scaling.floor));
  }
  return scaling;
}

void write_fp16(const Recipe& recipe, RecipeWriter& writer) {
  const LossScaling& scaling = recipe.loss_scaling;
  writer.put("loss-scale", scaling.initial);
  if (recipe.has_static_loss_scale) {
    writer.put("loss-scaling", "static");
  } else {
    writer.put("loss-scale-window", scaling.window);
    writer.put("loss-scale-hysteresis", scaling.hysteresis);
    writer.put("loss-scale-floor", scaling.floor);
  }
  // Also at its default: a recipe that lacks it was written when the schedule counted steps.
  writer.put("schedule-counts", recipe.schedule_counts_updates ? "updates" : "steps");
}

/// Whether its rows are looked up, by token, position or token type.
bool is_embedding_table(const TensorSpec& tensor) {
  const auto is_in_name = [&](const char* part) {
    return tensor.name.find(part) != std::string::npos;
  };
  return is_in_name("embed") || is_in_name(".wte.") || is_in_name(".wpe.");
}

DType read_precision(const Options& options) {
  // A build runs on one generation of GPU, so it knows without looking.
  const int architecture = built_architecture().value_or(first_bf16_architecture);
  const bool lacks_bf16 = options.asks_for_gpu() && architecture < first_bf16_architecture;
  if (!options.has("precision")) {
    if (!options.asks_for_gpu()) return DType::fp32;
    return lacks_bf16 ? DType::fp16 : DType::bf16;
  }
  const auto precision = static_cast<DType>(options.choice("precision", {"fp32", "bf16", "fp16"}));
  if (precision == DType::bf16 && lacks_bf16) {
    options.reject("precision", fmt::format("fp16 or fp32, since this build is for sm_{} GPUs such "
                                            "as the V100, and bf16 needs an A100 or later",
                                            architecture));
  }
  return precision;
}

}  // namespace

Recipe Recipe::read(const Options& options, Command command) {
  Recipe recipe;
  recipe.read_model(options, command);
  recipe.read_lora(options, command, recipe);
  recipe.read_data(options, command);
  recipe.read_generation(options, command);
  recipe.shuffle = options.flag("shuffle", recipe.shuffle);
  recipe.seed = options.integer("seed", 0, std::numeric_limits<Index>::max(), recipe.seed);
  recipe.global_batch = options.integer("global-batch", 1, most_rows, recipe.global_batch);
  recipe.micro_batch = options.integer("micro-batch", 1, most_rows, recipe.micro_batch);
  recipe.schedule = read_schedule(options);
  read_length(options, recipe);
  recipe.adamw = read_adamw(options);
  recipe.decayed = static_cast<Decayed>(options.choice("weight-decay-on", decayed_names()));
  recipe.clip_warmup = read_clip_warmup(options);
  recipe.spike_factor = options.real("skip-spikes", Range::not_negative, 0);
  if (recipe.spike_factor > 0 && recipe.spike_factor <= 1) {
    options.reject("skip-spikes", "a factor above 1, or 0 to skip nothing");
  }
  recipe.precision = read_precision(options);
  recipe.has_static_loss_scale = options.choice("loss-scaling", {"dynamic", "static"}) == 1;
  recipe.loss_scaling = read_loss_scaling(options, recipe.has_static_loss_scale);
  recipe.schedule_counts_updates = options.choice("schedule-counts", {"updates", "steps"}) == 0 &&
                                   recipe.precision == DType::fp16;
  return recipe;
}

void Recipe::resolve_length(Index rows) {
  if (steps == 0) {
    const double exact = epochs * static_cast<double>(ceil_div(rows, global_batch));
    // 1.1 epochs of 50 steps are 55, though the product of the doubles is a little more.
    steps = static_cast<Index>(std::ceil(exact * (1 - 1e-14)));
  }
  if (warmup_ratio == 0) return;
  // Exactly as transformers rounds it.
  schedule.warmup_steps = static_cast<Index>(std::ceil(static_cast<double>(steps) * warmup_ratio));
}

void Recipe::choose_decayed(std::vector<TensorSpec>& tensors) const {
  for (TensorSpec& tensor : tensors) {
    if (decayed == Decayed::linear && is_embedding_table(tensor)) tensor.decays = false;
    if (decayed == Decayed::weights && !tensor.name.ends_with(".bias")) tensor.decays = true;
    if (decayed == Decayed::all) tensor.decays = true;
  }
}

std::string Recipe::to_yaml() const {
  RecipeWriter writer;
  const auto put = [&](const char* name, const auto& value) { writer.put(name, value); };
  write_model(writer);
  write_lora(writer);
  write_data(writer);
  put("shuffle", shuffle);
  put("seed", seed);
  put("global-batch", global_batch);
  put("micro-batch", micro_batch);
  put("steps", steps);
  write_schedule(schedule, writer);
  put("beta1", adamw.beta1);
  put("beta2", adamw.beta2);
  put("eps", adamw.epsilon);
  put("weight-decay", adamw.weight_decay);
  if (decayed != Decayed::matrices) {
    put("weight-decay-on", decayed_names()[static_cast<int>(decayed)]);
  }
  put("clip-norm", adamw.clip_norm);
  if (clip_warmup.steps > 0) {
    put("clip-warmup-steps", clip_warmup.steps);
    put("clip-warmup-factor", clip_warmup.factor);
  }
  if (spike_factor > 0) put("skip-spikes", spike_factor);
  put("precision", name_of(precision));
  if (precision == DType::fp16) write_fp16(*this, writer);
  write_generation(writer);
  return writer.yaml();
}

Json Recipe::to_json() const {
  Json fields;
  for (const auto& entry : YAML::Load(to_yaml())) {
    const YAML::Node value = entry.second;
    Json& field = fields[entry.first.Scalar()];
    if (value.IsSequence()) {
      field = value.as<std::vector<std::string>>();
    } else {
      const bool is_literal = value.Tag() == "?" && Json::accept(value.Scalar());
      field = is_literal ? Json::parse(value.Scalar()) : Json(value.Scalar());
    }
  }
  // A path may hold bytes that JSON cannot.
  return Json::parse(fields.dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace lockstep
