#include "app/job/evaluation.hpp"

#include <fmt/core.h>

#include <numeric>

#include "app/job/answers.hpp"
#include "app/terminal/progress_bar.hpp"
#include "model/label_scores.hpp"

namespace lockstep {
namespace {

using Figures = nlohmann::ordered_json;

/// Rows of token files are checked as they are read, so this can fail.
std::vector<MicroBatch> batches_from(Job& job, const Dataset& data, Index first, Index count,
                                     Index size) {
  std::vector<Index> rows(std::clamp<Index>(data.rows() - first, 0, count));
  std::iota(rows.begin(), rows.end(), first);
  return job.world().make_together([&] { return data.micro_batches(rows, size); });
}

Figures loss_figures(double sum, const Dataset& data, Index targets) {
  if (!std::isfinite(sum))
    throw AgreedError("the evaluation loss is not finite", ExitCode::diverged);
  return {{"loss", sum / static_cast<double>(targets)},
          {"targets", targets},
          {"examples", data.examples()}};
}

// Both keep one running sum in the order of the rows, wherever the rounds happen to be cut.

Figures score_tokens(Job& job, const Dataset& data, const EvaluationContext& context) {
  const Index size = job.inputs().recipe.micro_batch;
  const Index rows_at_once = size * evaluation_round(job.world().size());
  double loss = 0;
  Index targets = 0;
  ProgressBar bar("evaluating", data.rows());
  for (Index first = 0; first < data.rows(); first += rows_at_once) {
    context.between_rounds();
    const std::vector<MicroBatch> batches = batches_from(job, data, first, rows_at_once, size);
    for (const double sum : job.engine().evaluate(batches)) loss += sum;
    for (const MicroBatch& batch : batches) targets += batch.targets();
    bar.advance(rows_at_once);
  }
  return loss_figures(loss, data, targets);
}

double label_loss(std::span<const float> logits, Token label) {
  const double highest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - highest);
  return std::log(sum) - (logits[label] - highest);
}

Figures score_labels(Job& job, const Dataset& data, const EvaluationContext& context) {
  const Communicator& world = job.world();
  const Index size = std::min(job.inputs().recipe.micro_batch, Head::most_logit_rows);
  const Index labels = std::ssize(job.inputs().config.at("id2label"));
  LabelScores scores(labels);
  double loss = 0;
  ProgressBar bar("evaluating", data.rows());
  for (Index first = 0; first < data.rows(); first += size * world.size()) {
    context.between_rounds();
    const Index own_first = world.rank() * size;
    const std::vector<MicroBatch> own = batches_from(job, data, first + own_first, size, size);
    const std::vector<float> logits = job.engine().infer(own.empty() ? nullptr : &own.front());

    // Each row's loss and prediction come from one rank, so a sum shares them exactly.
    const Index rows = std::min(size * world.size(), data.rows() - first);
    std::vector<std::int64_t> losses(rows);
    std::vector<std::int64_t> predictions(rows);
    for (Index row = 0; row < std::ssize(logits) / labels; ++row) {
      const auto of_row = std::span(logits).subspan(row * labels, labels);
      losses[own_first + row] =
          bits_as<std::int64_t>(label_loss(of_row, own.front().target_tokens[row]));
      predictions[own_first + row] = std::ranges::max_element(of_row) - of_row.begin();
    }
    bar.advance(rows);
    world.sum(losses);
    world.sum(predictions);
    for (Index row = 0; row < rows; ++row) {
      loss += bits_as<double>(losses[row]);
      scores.add(data.label_of(first + row), static_cast<Token>(predictions[row]));
    }
  }
  Figures figures = loss_figures(loss, data, data.rows());
  figures.update({{"accuracy", scores.accuracy()}, {"f1", scores.f1()}});
  return figures;
}

Figures score_answers(Job& job, const EvaluationContext& context) {
  std::string lines;
  Figures figures = answer_prompts(
      job, [&](const std::string& line) { lines += line + "\n"; }, context.between_rounds);
  job.world().together([&] {
    if (!job.leads()) return;
    if (!context.answers.empty()) replace_file(context.answers, lines);
    if (context.folder.empty()) return;
    make_folder(context.folder / "answers");
    replace_file(context.folder / "answers" / fmt::format("step-{:08}.jsonl", context.step), lines);
  });
  return figures;
}

}  // namespace

Figures evaluate(Job& job, const Dataset& data, const EvaluationContext& context) {
  if (job.inputs().recipe.task == Task::classify) return score_labels(job, data, context);
  Figures figures = score_tokens(job, data, context);
  if (job.inputs().prompt_set) figures.update(score_answers(job, context));
  return figures;
}

std::vector<std::string> evaluation_metrics(const Job& job) {
  if (job.inputs().recipe.task == Task::classify) return {"loss", "accuracy", "f1"};
  if (job.inputs().prompt_set) return {"loss", "rouge_l", "exact_match"};
  return {"loss"};
}

}  // namespace lockstep
