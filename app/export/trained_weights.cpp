#include "app/export/trained_weights.hpp"

#include <fmt/core.h>

#include "app/adapter/adapter_config.hpp"
#include "io/checkpoint/checkpoints.hpp"
#include "io/run/recorded_run.hpp"

namespace lockstep {

TrainedWeights TrainedWeights::find(const Path& path) {
  if (is_present(path / "model") && is_present(path / "recipe.yaml")) {
    const std::optional<Index> step = RecordedRun::read(path).model_step;
    const Path checkpoint = Checkpoints(path).of_step(step.value_or(0));
    return is_present(checkpoint) ? TrainedWeights{checkpoint, true, step}
                                  : TrainedWeights{path / "model", false, step};
  }
  const bool is_model = is_present(path / "config.json") || is_present(path / adapter_config_name);
  if (is_model && !is_present(path / "checkpoints")) return {path};
  const Path checkpoint = Checkpoints::find(path);
  return {checkpoint, true, Manifest::read(checkpoint).progress.step};
}

std::string TrainedWeights::describe() const {
  return step ? fmt::format("step {} ({})", *step, folder.string()) : folder.string();
}

}  // namespace lockstep
