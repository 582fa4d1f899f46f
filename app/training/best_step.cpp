#include "app/training/best_step.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "app/inputs/identity.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "io/checkpoint/reader.hpp"
#include "model/objectives/metrics.hpp"
#include "parallel/engine/trained_tensors.hpp"

namespace lockstep {

bool BestStep::has_metric(const Json& evaluation) const {
  return !metric_.empty() && evaluation.value(metric_, Json()).is_number();
}

bool BestStep::is_better(double one, double other) const {
  return find_metric(metric_)->beats(one, other);
}

bool BestStep::is_beaten_by(const Json& evaluation) const {
  return has_metric(evaluation) && (step_ == 0 || is_better(evaluation[metric_], value_));
}

void BestStep::take(const Json& evaluation) {
  step_ = evaluation.at("step");
  value_ = evaluation.at(metric_);
}

bool BestStep::can_export(Index step, const Saved& saved) {
  const Path folder = saved.checkpoints.of_step(step);
  const bool is_in_engine = step == saved.step_in_engine;
  if (!is_present(folder)) return is_in_engine;
  try {
    CheckpointReader reader(folder);
    const Manifest& manifest = reader.manifest();
    if (manifest.progress.step != step) {
      throw Damage(fmt::format("{} holds step {}", folder.string(), manifest.progress.step));
    }
    if (!has_same_data(manifest.identity, saved.identity, "eval-data")) return false;
    if (is_in_engine) return true;
    ProgressBar bar("checking the best step", count_elements(manifest.tensors));
    reader.open_all_shards();
    reader.scan(master_state, [&](const TensorSpec& /*tensor*/, std::span<const float> values) {
      throw_if_stopping();
      bar.advance(std::ssize(values));
    });
    return true;
  } catch (const Damage& damage) {
    say(fmt::format("warning: the checkpoint of step {} is damaged, and is kept as {}: {}", step,
                    saved.checkpoints.set_aside(step).string(), damage.what()));
    has_met_damage_ = !is_in_engine;
    return is_in_engine;
  }
}

void BestStep::recall(std::vector<Json> evaluations, const Saved& saved) {
  step_ = 0;
  std::erase_if(evaluations, [&](const Json& line) { return !has_metric(line); });
  std::ranges::stable_sort(evaluations, [&](const Json& one, const Json& other) {
    return is_better(one[metric_], other[metric_]);
  });
  for (const Json& line : evaluations) {
    if (!can_export(line.at("step"), saved)) continue;
    take(line);
    if (std::exchange(has_met_damage_, false)) {
      say(fmt::format("of the steps that are still whole, step {} has the best {}, {:.4f}", step_,
                      metric_, value_));
    }
    return;
  }
}

void BestStep::confirm(std::vector<Json> evaluations, const Saved& saved) {
  if (step_ == 0 || can_export(step_, saved)) return;
  has_met_damage_ = true;
  recall(std::move(evaluations), saved);
}

}  // namespace lockstep
