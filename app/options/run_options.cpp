#include "app/options/run_options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/options/duration.hpp"
#include "io/text/text.hpp"
#include "model/core/errors.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

constexpr Index largest_count = Index{1} << 40;

Index parse_count(const TypedValue& typed, Index lowest = 1) {
  return value_types::whole(lowest, largest_count).parse(typed);
}

bool is_letter(char character) { return std::isalpha(static_cast<unsigned char>(character)) != 0; }

Cadence parse_steps(const TypedValue& typed) { return {.steps = parse_count(typed, 0)}; }

Cadence parse_eval_cadence(const TypedValue& typed) {
  if (typed.text() == "epoch") return {.each_epoch = true};
  if (is_letter(typed.text().front())) typed.reject("a number of steps, or epoch");
  return {.steps = parse_count(typed)};
}

Cadence parse_save_cadence(const TypedValue& typed) {
  const std::string text = in_lower_case(typed.text());
  if (text == "never") return {};
  if (text == "epoch") return {.each_epoch = true};
  if (const std::optional<double> seconds = parse_duration(text)) return {.seconds = *seconds};
  if (is_letter(text.back()))
    typed.reject("a number of steps, epoch, a duration such as 30m, or never");
  return {.steps = parse_count(typed)};
}

Index parse_keep(const TypedValue& typed) { return typed.text() == "all" ? 0 : parse_count(typed); }

ValueType<std::string> ranking_metric() {
  std::vector<std::pair<std::string, std::string>> names;
  for (const Metric& metric : all_metrics) {
    if (metric.better != Better::neither) names.emplace_back(metric.name, metric.name);
  }
  ValueType<std::string> type = value_types::choice(names);
  type.placeholder = "METRIC";
  return type;
}

}  // namespace

std::string Cadence::text() const {
  if (seconds > 0) return std::to_string(seconds) + "s";
  return each_epoch ? "epoch" : std::to_string(steps);
}

void RunOptions::declare(OptionList& list) {
  using namespace value_types;
  const ValueType<Cadence> steps{"N", parse_steps};
  const ValueType<std::string> metric = ranking_metric();
  list.start(Section::run);
  list.add("out", folder, text("DIR"), "Where to write").also_for(Command::export_model);
  list.add("save-every", save_every,
           ValueType<Cadence>{"N|epoch|DURATION|never", parse_save_cadence, {}, {"epoch", "never"}},
           "Steps or time between checkpoints; the last step is saved too, unless never")
      .by_default("30m");
  list.add("keep", keep, ValueType<Index>{"N|all", parse_keep, {}, {"all"}},
           "Delete all but the newest N checkpoints (2; all with --save-every N or epoch)");
  list.add("keep-best", best_metric, metric,
           fmt::format("Keep and export the checkpoint that is best by one of these: {}",
                       fmt::join(metric.keywords, ", ")));
  list.add("stop-after", stop_after, whole(1, largest_count, "STEP"),
           "Save and exit with 0 after this step; the schedule is unchanged");
  list.add("time-limit", time_limit, time_span(),
           "Save and exit with 75 after this long, such as 3h50m");
  list.add("allow-recipe-change", allows_recipe_change, on_switch(),
           "Resume although the recipe or the data has changed");
  list.add("eval-every", eval_every,
           ValueType<Cadence>{"N|epoch", parse_eval_cadence, {}, {"epoch"}},
           "Steps between evaluations (only after the last step)");
  list.add("export-dtype", export_dtype, float_type(),
           "Of the final weights (a type that keeps what was learned)")
      .also_for(Command::export_model);
  list.add("export-base", exports_base, choice<bool>({{"auto", true}, {"never", false}}),
           "Write a base beside an adapter, where PEFT needs it")
      .by_default("auto")
      .also_for(Command::export_model);
  list.add("mlflow", mlflow, ValueType<std::string>{"URL|off", text("URL").parse, {}, {"off"}},
           "Also log to this MLflow server (the one in MLFLOW_TRACKING_URI, if any)");
  list.add("check-every", check_every, steps,
           "Steps between comparisons of the ranks' weights; 0 is never")
      .by_default("100");
  list.add("spot-check-every", spot_check_every, steps,
           "Steps between checks that all ranks compute one micro-batch alike (never)");
  list.add("trace", traced_steps, whole(1, 1000),
           "Write a Perfetto trace of this job's first N steps to trace.json");
  list.add("peak-tflops", peak_teraflops, real(Range::positive, 0, 1e6, "teraflops, such as 312"),
           "A rank's peak, for the FLOP utilisation (measured, or by the GPU)");
}

RunOptions RunOptions::read(const Options& options) {
  auto run = options.read<RunOptions>();
  if (run.folder.empty()) throw InputError("--out is required");
  const bool evaluates = options.has("eval-data") || options.has("eval-fraction");
  for (const std::string name : {"eval-every", "keep-best"}) {
    if (options.has(name) && !evaluates)
      throw InputError("--" + name + " needs --eval-data or --eval-fraction");
  }
  run.keep_is_given = options.has("keep");
  // Whoever names the steps to save wants to keep those steps.
  if (!run.keep_is_given) run.keep = run.save_every.counts_steps() ? 0 : 2;
  return run;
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
