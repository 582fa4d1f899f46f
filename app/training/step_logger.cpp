#include "app/training/step_logger.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include "app/terminal/console.hpp"

namespace lockstep {

namespace {

/// A block's load is the rows of its busiest expert over those of an even share.
void add_routing(const StepResult& step, const Model& model, nlohmann::ordered_json& line) {
  const auto& [experts, rows] = step.expert_loads;
  nlohmann::ordered_json loads;
  nlohmann::ordered_json idle;
  double most = 0;
  std::span rest(rows);
  for (const Index block : model.routed_blocks) {
    const auto own = rest.first(experts);
    rest = rest.subspan(experts);
    const double load = static_cast<double>(std::ranges::max(own) * experts) /
                        static_cast<double>(std::reduce(own.begin(), own.end()));
    most = std::max(most, load);
    loads[std::to_string(block)] = std::round(load * 1000) / 1000;
    idle[std::to_string(block)] = std::ranges::count(own, 0);
  }
  line["balance_loss"] = step.balance_loss;
  line["most_expert_load"] = std::round(most * 1000) / 1000;
  line["expert_load"] = loads;
  line["idle_experts"] = idle;
}

}  // namespace

StepLogger::StepLogger(Run& run, StepMeter& meter, Index origin)
    : run_(run),
      meter_(meter),
      bar_("step", run.job().inputs().recipe.steps, origin),
      lines_(run.job().inputs().recipe.steps, origin, terminal_columns()) {}

void StepLogger::note(const TakenStep& taken, const Stepper& stepper) {
  const Inputs& inputs = run_.job().inputs();
  const StepMeter::Lap lap = meter_.end_step(taken);
  const std::optional<double> scale = taken.settings.loss_scale;
  nlohmann::ordered_json line{{"step", stepper.step()},           {"loss", taken.loss},
                              {"grad_norm", taken.gradient_norm}, {"lr", taken.settings.rate},
                              {"targets", taken.targets},         {"digest", nullptr},
                              {"seconds", lap.spent.total()},     {"examples", taken.examples},
                              {"tokens", taken.tokens},           {"epoch", stepper.epochs()}};
  for (const Metric& metric : all_metrics) {
    if (taken.metrics.has(metric.name) && !line.contains(metric.name))
      line[metric.name] = taken.metrics.value(metric.name);
  }
  if (taken.reward_hash) line["reward_hash"] = in_hex(*taken.reward_hash);
  if (!taken.expert_loads.rows.empty()) add_routing(taken, inputs.model, line);
  if (scale) line["loss_scale"] = *scale;
  if (scale || inputs.recipe.spike_factor > 0) line["skipped"] = taken.overflow || taken.was_spike;
  if (taken.overflow && run_.job().leads()) {
    say(fmt::format("step {} is skipped at the loss scale {}: {}", stepper.step(), scale.value(),
                    *taken.overflow));
  }
  noted_ = {stepper.step(), line, lap, notices_of(taken, stepper.progress(), inputs),
            taken.samples};
}

void StepLogger::log(std::uint64_t digest, bool pauses) {
  const Region region("log");
  Noted noted = std::exchange(noted_, std::nullopt).value();
  nlohmann::ordered_json& line = noted.line;
  line["digest"] = in_hex(digest);
  line.update(meter_.report(noted.lap));
  bar_.advance(1, fmt::format("{}/{}, loss {:.4f}, {:.0f} tokens/s", noted.step,
                              run_.job().inputs().recipe.steps, line["loss"].get<double>(),
                              line["tokens_per_second"].get<double>()));
  run_.on_leader([&] {
    const std::string text = line.dump();
    if (!noted.samples.empty()) run_.folder().write_samples(noted.step, noted.samples);
    run_.folder().log_step(text);
    const std::optional<std::string> shown = prints_for_people() ? lines_.take(line, pauses) : text;
    if (shown) print_line(*shown);
  });
  for (const auto& [kind, message] : noted.notices) {
    if (run_.job().leads()) say(fmt::format("warning: step {}: {}", noted.step, message));
    run_.log_event(noted.step, kind, message);
  }
}

}  // namespace lockstep
