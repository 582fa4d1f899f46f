#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "app/compare/comparison.hpp"
#include "app/report/page_data.hpp"
#include "app/report/run_list.hpp"

namespace lockstep {
namespace {

bool is_of_transformers(const RecordedRun& run) {
  return run.kind == RecordedRun::Kind::trainer_state;
}

/// transformers logs the mean loss since its last entry, so ours is averaged likewise.
Json loss_gap_verdict(const RecordedRun& ours, const RecordedRun& theirs) {
  double largest = -1;
  Index largest_at = 0;
  Index compared = 0;
  Index previous = 0;
  for (const Index step : theirs.metrics.steps()) {
    const Index first = std::exchange(previous, step) + 1;
    double sum = 0;
    for (Index each = first; each <= step && !std::isnan(sum); ++each)
      sum += ours.metrics.number(each, "loss");
    const double gap =
        std::abs(sum / static_cast<double>(step + 1 - first) - theirs.metrics.number(step, "loss"));
    if (std::isnan(gap)) continue;
    ++compared;
    if (gap > largest) std::tie(largest, largest_at) = std::pair(gap, step);
  }
  if (compared == 0) {
    return {
        {"tone", "plain"},
        {"headline", fmt::format("{} and {} have no loss of one step", ours.name, theirs.name)}};
  }
  return {
      {"tone", "plain"},
      {"headline", fmt::format("the loss in {} is within {:.3g} of that in {}", theirs.name,
                               largest, ours.name)},
      {"details",
       {fmt::format("the largest gap is at step {}, of {} compared; transformers logs no digests, "
                    "and each of its losses is a mean since the one before",
                    largest_at, compared)}}};
}

Json digest_verdict(const RecordedRun& first, const RecordedRun& other) {
  const Comparison comparison = Comparison::of(first, other);
  Json verdict{{"tone", comparison.is_same() ? "good" : "plain"},
               {"headline", comparison.verdict},
               {"details", comparison.details},
               {"is_expected", !comparison.changes.empty()}};
  if (comparison.first_difference)
    verdict.update({{"tone", "bad"}, {"parting", *comparison.first_difference}});
  return verdict;
}

}  // namespace

const RecordedEvent* standing_fault(const RecordedRun& run) {
  const auto fault =
      std::find_if(run.events.rbegin(), run.events.rend(), std::mem_fn(&RecordedEvent::is_fault));
  if (fault == run.events.rend() || run.model_step) return nullptr;
  // A step may be logged as late as during the next one.
  const Index unlogged = fault->step - run.metrics.last_step();
  return unlogged >= 0 && unlogged <= 2 ? &*fault : nullptr;
}

std::string state_of(const RecordedRun& run) {
  if (!has_started(run)) return "has not started";
  const Index step = run.metrics.last_step();
  if (run.kind == RecordedRun::Kind::checkpoint)
    return fmt::format("is a checkpoint of step {}", step);
  if (is_of_transformers(run)) return fmt::format("is from transformers, through step {}", step);
  if (run.model_step) return fmt::format("finished at step {}", step);
  if (const RecordedEvent* fault = standing_fault(run)) {
    return fmt::format("{} at step {}",
                       fault->kind == "diverged" ? "diverged" : "met a hardware fault",
                       fault->step);
  }
  const Json planned = field_of(field_of(run.identity, "recipe"), "steps");
  return fmt::format("is at step {}{}", step, planned.is_number() ? " of " + planned.dump() : "");
}

Json verdicts_of(const std::vector<RecordedRun>& runs) {
  Json verdicts = Json::array();
  const auto first = std::ranges::find_if(
      runs, [](const RecordedRun& run) { return has_started(run) && !is_of_transformers(run); });
  for (const RecordedRun& run : runs) {
    if (first == runs.end() || &run == &*first || !has_started(run)) continue;
    verdicts.push_back(is_of_transformers(run) ? loss_gap_verdict(*first, run)
                                               : digest_verdict(*first, run));
  }
  const bool has_comparisons = !verdicts.empty();
  for (const RecordedRun& run : runs) {
    const std::string headline = run.name + " " + state_of(run);
    if (const RecordedEvent* fault = standing_fault(run)) {
      verdicts.push_back({{"tone", "bad"},
                          {"headline", headline},
                          {"details", {fault->message}},
                          {"is_expected", fault->kind == "diverged"}});
    } else if (!has_comparisons) {
      verdicts.push_back({{"tone", "plain"}, {"headline", headline}});
    }
  }
  return verdicts;
}

}  // namespace lockstep
