#include "app/options/run_options.hpp"

#include <array>

#include "app/options/duration.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

constexpr Index largest_count = Index{1} << 40;

Cadence read_cadence(const Options& options, const char* name) {
  const std::string typed = options.text(name, "1");
  if (typed == "epoch") return {.each_epoch = true};
  if (std::isalpha(static_cast<unsigned char>(typed.front())) != 0) {
    options.reject(name, "a number of steps, or epoch");
  }
  return {.steps = options.integer(name, 1, largest_count, 0)};
}

Cadence read_save_cadence(const Options& options) {
  const std::string typed = in_lower_case(options.text("save-every", "30m"));
  if (typed == "never") return {};
  if (typed == "epoch") return {.each_epoch = true};
  if (const std::optional<double> seconds = parse_duration(typed)) return {.seconds = *seconds};
  if (std::isalpha(static_cast<unsigned char>(typed.back())) != 0) {
    options.reject("save-every", "a number of steps, epoch, a duration such as 30m, or never");
  }
  return {.steps = options.integer("save-every", 1, largest_count, 0)};
}

/// Whoever names the steps to save wants those steps.
Index read_keep(const Options& options) {
  if (options.text("keep", "1") == "all") return 0;
  return options.integer("keep", 1, largest_count,
                         read_save_cadence(options).counts_steps() ? 0 : 2);
}

std::string read_best_metric(const Options& options) {
  if (!options.has("keep-best")) return "";
  const std::vector<std::string> names{"loss", "accuracy", "f1", "rouge_l", "exact_match"};
  return names[options.choice("keep-best", names)];
}

std::optional<double> read_peak_flops(const Options& options) {
  if (!options.has("peak-tflops")) return std::nullopt;
  const double teraflops = options.real("peak-tflops", Range::positive, 1);
  if (teraflops > 1e6) options.reject("peak-tflops", "teraflops, such as 312");
  return 1e12 * teraflops;
}

}  // namespace

std::string Cadence::text() const {
  if (seconds > 0) return std::to_string(seconds) + "s";
  return each_epoch ? "epoch" : std::to_string(steps);
}

std::span<const OptionSpec> run_options() {
  using enum Section;
  static constexpr auto options = std::to_array<OptionSpec>({
      {"out", "DIR", run, "Where to write; train resumes the run that it holds"},
      {"save-every", "N|epoch|DURATION|never", run,
       "Steps or time between checkpoints; the last step is saved too, unless never (30m)"},
      {"keep", "N|all", run,
       "Delete all but the newest N checkpoints (2; all with --save-every N or epoch)"},
      {"keep-best", "METRIC", run,
       "Keep the checkpoint with the best loss, accuracy, f1, rouge_l or exact_match; export it"},
      {"stop-after", "STEP", run,
       "Save and exit with 0 after this step; the schedule is unchanged"},
      {"time-limit", "DURATION", run, "Save and exit with 75 after this long, such as 3h50m"},
      {"allow-recipe-change", "", run, "Resume although the recipe or the data has changed"},
      {"eval-every", "N|epoch", run, "Steps between evaluations (only after the last step)"},
      {"export-dtype", "fp32|bf16|fp16", run,
       "Of the final weights (a type that keeps what was learned)"},
      {"check-every", "N", run,
       "Steps between comparisons of the ranks' weights; 0 is never (100)"},
      {"spot-check-every", "N", run,
       "Steps between checks that all ranks compute one micro-batch alike (never)"},
      {"trace", "N", run, "Write a Perfetto trace of this job's first N steps to trace.json"},
      {"peak-tflops", "X", run,
       "A rank's peak, for the FLOP utilisation (measured, or by the GPU)"},

  });
  return options;
}

std::optional<DType> read_export_dtype(const Options& options) {
  if (!options.has("export-dtype")) return std::nullopt;
  return static_cast<DType>(options.choice("export-dtype", {"fp32", "bf16", "fp16"}));
}

RunOptions RunOptions::read(const Options& options) {
  const auto count = [&](const char* name) { return options.integer(name, 1, largest_count, 0); };
  const bool evaluates = options.has("eval-data") || options.has("eval-fraction");
  for (const std::string name : {"eval-every", "keep-best"}) {
    if (options.has(name) && !evaluates) {
      throw InputError("--" + name + " needs --eval-data or --eval-fraction");
    }
  }
  if (options.flag("allow-mixed-processors", false) &&
      options.integer("spot-check-every", 0, largest_count, 0) > 0) {
    throw InputError(
        "--spot-check-every needs processors of one kind, so it cannot go with "
        "--allow-mixed-processors");
  }
  return {.folder = options.text("out"),
          .eval_every = read_cadence(options, "eval-every"),
          .save_every = read_save_cadence(options),
          .best_metric = read_best_metric(options),
          .keep = read_keep(options),
          .keep_is_given = options.has("keep"),
          .stop_after = count("stop-after"),
          .time_limit = options.duration("time-limit"),
          .allows_recipe_change = options.flag("allow-recipe-change", false),
          .export_dtype = read_export_dtype(options),
          .check_every = {options.integer("check-every", 0, largest_count, 100)},
          .spot_check_every = {options.integer("spot-check-every", 0, largest_count, 0)},
          .traced_steps = options.integer("trace", 1, 1000, 0),
          .peak_flops = read_peak_flops(options)};
}

std::vector<std::pair<std::string, std::string>> RunOptions::shared_part() const {
  return {{"--eval-every", eval_every.text()},
          {"--save-every", save_every.text()},
          {"--keep-best", best_metric},
          {"--check-every", check_every.text()},
          {"--spot-check-every", spot_check_every.text()},
          {"--trace", std::to_string(traced_steps)},
          {"--stop-after", std::to_string(stop_after)}};
}

}  // namespace lockstep
