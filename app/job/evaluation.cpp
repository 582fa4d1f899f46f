#include "app/job/evaluation.hpp"

#include <fmt/core.h>

#include <numeric>

#include "app/job/answers.hpp"
#include "app/terminal/progress_bar.hpp"

namespace lockstep {
namespace {

/// The sums keep the order of the rows, wherever the rounds happen to be cut.
void score_rows(Job& job, const Dataset& data, const EvaluationContext& context, Tally& tally) {
  const Index size = job.inputs().model.objective->scored_rows(job.inputs().recipe.micro_batch);
  const Index rows_at_once = size * evaluation_round(job.world().size());
  ProgressBar bar("evaluating", data.rows());
  for (Index first = 0; first < data.rows(); first += rows_at_once) {
    context.between_rounds();
    std::vector<Index> rows(std::min(data.rows() - first, rows_at_once));
    std::iota(rows.begin(), rows.end(), first);
    // Rows of token files are checked as they are read, so this can fail.
    const std::vector<MicroBatch> batches =
        job.world().make_together([&] { return data.micro_batches(rows, size); });
    job.engine().evaluate(batches, tally);
    bar.advance(std::ssize(rows));
  }
  tally.add("examples", static_cast<double>(data.examples()));
  if (!std::isfinite(tally.value("loss")))
    throw AgreedError("the evaluation loss is not finite", ExitCode::diverged);
}

void score_answers(Job& job, const EvaluationContext& context, Tally& tally) {
  std::string lines;
  answer_prompts(
      job, [&](const std::string& line) { lines += line + "\n"; }, context.between_rounds, tally);
  job.world().together([&] {
    if (!job.leads()) return;
    if (!context.answers.empty()) replace_file(context.answers, lines);
    if (context.folder.empty()) return;
    make_folder(context.folder / "answers");
    replace_file(context.folder / "answers" / fmt::format("step-{:08}.jsonl", context.step), lines);
  });
}

}  // namespace

nlohmann::ordered_json evaluate(Job& job, const Dataset& data, const EvaluationContext& context) {
  Tally tally;
  score_rows(job, data, context, tally);
  if (job.inputs().prompt_set) score_answers(job, context, tally);
  nlohmann::ordered_json figures;
  for (const Metric& metric : all_metrics) {
    if (!tally.has(metric.name)) continue;
    const double value = tally.value(metric.name);
    const bool is_count = metric.reduction == Reduction::count;
    figures[metric.name] = is_count ? Json(static_cast<Index>(value)) : Json(value);
  }
  // Only rank 0 has scored the answers.
  return job.inputs().prompt_set
             ? nlohmann::ordered_json::parse(job.world().broadcast(figures.dump(), 0))
             : figures;
}

std::vector<std::string_view> evaluation_metrics(const Job& job) {
  std::vector<std::string_view> names = job.inputs().model.objective->metrics();
  if (job.inputs().prompt_set)
    names.insert(names.end(), answer_metrics.begin(), answer_metrics.end());
  return names;
}

}  // namespace lockstep
