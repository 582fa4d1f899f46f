#include "app/recipe.hpp"

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include <limits>

#include "model/core/errors.hpp"
#include "model/core/gpus.hpp"

namespace lockstep {
namespace {

constexpr Index most_rows = Index{1} << 24;
constexpr Index most_steps = Index{1} << 40;

std::vector<std::string> decay_names() { return {"constant", "linear", "cosine", "polynomial"}; }

void read_length(const Options& options, Recipe& recipe) {
  recipe.steps = options.integer("steps", 1, most_steps, 0);
  recipe.epochs = options.real("epochs", Range::positive, 1);
  if (recipe.epochs > 1e6) options.reject("epochs", "at most a million");
  if (!options.has("steps") || !options.has("epochs")) return;
  if (options.on_command_line("steps") == options.on_command_line("epochs")) {
    throw InputError("give either --steps or --epochs, not both");
  }
  if (options.on_command_line("epochs")) recipe.steps = 0;
}

Schedule read_schedule(const Options& options) {
  const Schedule schedule{options.real("lr", Range::not_negative, 5e-5),
                          static_cast<Decay>(options.choice("lr-schedule", decay_names())),
                          options.integer("warmup-steps", 0, most_steps, 0)};
  if (schedule.decay == Decay::polynomial && schedule.peak <= Schedule::polynomial_floor) {
    options.reject("lr", "a rate above 1e-7, where the polynomial schedule ends");
  }
  return schedule;
}

AdamWSettings read_adamw(const Options& options) {
  const AdamWSettings usual;
  return {options.real("beta1", Range::fraction, usual.beta1),
          options.real("beta2", Range::fraction, usual.beta2),
          options.real("eps", Range::positive, usual.epsilon),
          options.real("weight-decay", Range::not_negative, usual.weight_decay),
          options.real("clip-norm", Range::not_negative, usual.clip_norm)};
}

DType read_precision(const Options& options) {
  // A build runs on one generation of GPU, so it knows without looking.
  const int architecture = built_architecture().value_or(first_bf16_architecture);
  const bool lacks_bf16 = options.asks_for_gpu() && architecture < first_bf16_architecture;
  if (!options.has("precision")) {
    return options.asks_for_gpu() && !lacks_bf16 ? DType::bf16 : DType::fp32;
  }
  if (options.choice("precision", {"fp32", "bf16"}) == 0) return DType::fp32;
  if (lacks_bf16) {
    options.reject("precision", fmt::format("fp32, since this build is for sm_{} GPUs such as the "
                                            "V100, and bf16 needs an A100 or later",
                                            architecture));
  }
  return DType::bf16;
}

}  // namespace

Recipe Recipe::read(const Options& options, Command command) {
  Recipe recipe;
  recipe.read_model(options, command);
  recipe.read_data(options, command);
  recipe.shuffle = options.flag("shuffle", recipe.shuffle);
  recipe.seed = options.integer("seed", 0, std::numeric_limits<Index>::max(), recipe.seed);
  recipe.global_batch = options.integer("global-batch", 1, most_rows, recipe.global_batch);
  recipe.micro_batch = options.integer("micro-batch", 1, most_rows, recipe.micro_batch);
  read_length(options, recipe);
  recipe.schedule = read_schedule(options);
  recipe.adamw = read_adamw(options);
  recipe.precision = read_precision(options);
  return recipe;
}

std::string Recipe::to_yaml() const {
  RecipeWriter writer;
  const auto put = [&](const char* name, const auto& value) { writer.put(name, value); };
  write_model(writer);
  write_data(writer);
  put("shuffle", shuffle);
  put("seed", seed);
  put("global-batch", global_batch);
  put("micro-batch", micro_batch);
  put("steps", steps);
  put("lr", schedule.peak);
  put("lr-schedule", decay_names()[static_cast<int>(schedule.decay)]);
  put("warmup-steps", schedule.warmup_steps);
  put("beta1", adamw.beta1);
  put("beta2", adamw.beta2);
  put("eps", adamw.epsilon);
  put("weight-decay", adamw.weight_decay);
  put("clip-norm", adamw.clip_norm);
  put("precision", name_of(precision));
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
