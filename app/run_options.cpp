#include "app/run_options.hpp"

#include "model/core/errors.hpp"

namespace lockstep {

std::optional<DType> read_export_dtype(const Options& options) {
  if (!options.has("export-dtype")) return std::nullopt;
  return static_cast<DType>(options.choice("export-dtype", {"fp32", "bf16", "fp16"}));
}

RunOptions RunOptions::read(const Options& options) {
  const auto count = [&](const char* name) { return options.integer(name, 1, Index{1} << 40, 0); };
  if (options.has("eval-every") && !options.has("eval-data")) {
    throw InputError("--eval-every needs --eval-data");
  }
  return {.folder = options.text("out"),
          .eval_every = count("eval-every"),
          .save_every = count("save-every"),
          .keep = count("keep"),
          .stop_after = count("stop-after"),
          .time_limit = options.duration("time-limit"),
          .allows_recipe_change = options.flag("allow-recipe-change", false),
          .export_dtype = read_export_dtype(options)};
}

std::vector<std::pair<std::string, std::string>> RunOptions::shared_part() const {
  return {{"--eval-every", std::to_string(eval_every)},
          {"--save-every", std::to_string(save_every)},
          {"--stop-after", std::to_string(stop_after)}};
}

}  // namespace lockstep
