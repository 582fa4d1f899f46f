#include <fmt/core.h>

#include "app/terminal/console.hpp"
#include "app/verify/step_records.hpp"
#include "app/verify/verdict.hpp"

namespace lockstep {
namespace {

std::string layout_in_words(const RunPlan& plan) {
  return fmt::format("{} rank{}, {}", plan.ranks(), plan.ranks() == 1 ? "" : "s",
                     as_typed(settings_of(plan.placement())));
}

}  // namespace

Verdict compare_with_plain_layout(Job& job, Index steps) {
  steps = std::min(steps, job.inputs().recipe.steps);
  job.start();
  job.load_initial_weights();
  const std::string given_layout = layout_in_words(job.plan());
  const StepRecords given = take_steps(job, job.world(), {}, steps);

  const std::optional<Communicator> participants = job.restart_plainly();
  const std::string plain_layout = layout_in_words(job.plan());
  if (job.leads()) say("the plainest layout that fits: " + plain_layout);
  job.world().on_participants(participants.has_value(), [&] { job.load_initial_weights(); });
  const StepRecords plain = take_steps(job, participants, {}, steps);

  Verdict verdict{{{"first_step", 1},
                   {"last_step", steps},
                   {"layout", given_layout},
                   {"plain_layout", plain_layout}},
                  true,
                  fmt::format("the bits agree through step {}", steps)};
  if (given_layout == plain_layout) {
    verdict.words += ", but the two layouts are the same, so that shows only that the run repeats";
  }
  for (std::size_t i = 0; job.leads() && verdict.agree && i < plain.size(); ++i) {
    const std::optional<std::string> what = first_difference(given[i], plain[i], job.inputs());
    if (!what) continue;
    verdict.record_difference(plain[i].step, *what);
    const auto tensors = differing_tensors(given[i], plain[i], job.inputs().model);
    verdict.fields["tensors"] = tensors;
    if (tensors.empty()) continue;
    verdict.words += fmt::format("; tensors that differ: {}, first {}", tensors.size(), tensors[0]);
  }
  job.world().together([&] {
    if (!job.leads() || !verdict.agree || plain.back().divergence.empty()) return;
    throw Error(
        fmt::format("both layouts diverge alike, so the cause is in the recipe. Step {}: {}",
                    plain.back().step, plain.back().divergence),
        ExitCode::diverged);
  });
  return verdict;
}

}  // namespace lockstep
