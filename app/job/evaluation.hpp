#pragma once

#include "app/job/guide.hpp"
#include "app/job/job.hpp"
#include "app/job/predictions.hpp"

namespace lockstep {

/// Where in a run an evaluation takes place.
struct EvaluationContext {
  Index step = 0;
  Path folder = {};  ///< The run's `--out`.
  /// All ranks call it; it may communicate, and throw to cut the evaluation short.
  std::function<void()> between_rounds = [] {};
  Path answers = {};  ///< A file for generated answers.
  /// With more files than this, their folders have figures instead, unless they too are more.
  Index most_files = INT64_MAX;
  Guide* guide = nullptr;  ///< The run's own, so that its reward program serves here too.
  Predictions* predictions = nullptr;  ///< It gets every row, if there is one.
};

/// The field of an evaluation that has the figures of each file or source, if there are several.
inline constexpr const char* figures_by_file = "files";

/// Collective. The mean `loss` over all `targets` of the data's `examples`, and the
/// `evaluation_metrics`.
nlohmann::ordered_json evaluate(Job& job, const Dataset& data, const EvaluationContext& context);

/// The metrics that say how good this job's model is.
std::vector<std::string_view> evaluation_metrics(const Job& job);

}  // namespace lockstep
