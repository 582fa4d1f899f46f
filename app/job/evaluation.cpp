#include "app/job/evaluation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "app/job/answers.hpp"
#include "app/terminal/progress_bar.hpp"
#include "io/data/short_names.hpp"

namespace lockstep {
namespace {

nlohmann::ordered_json figures_of(const Tally& tally) {
  nlohmann::ordered_json figures;
  for (const Metric& metric : all_metrics) {
    if (!tally.has(metric.name)) continue;
    const double value = tally.value(metric.name);
    const bool is_count = metric.reduction == Reduction::count;
    figures[metric.name] = is_count ? Json(static_cast<Index>(value)) : Json(value);
  }
  return figures;
}

/// The tallies of an evaluation's files or sources, or else of their folders.
class Subtotals {
 public:
  Subtotals(const Dataset& data, Index most) {
    const auto group_by = [&](const auto& path_of) {
      paths_.clear();
      of_section_.clear();
      for (const Dataset::Section& section : data.sections()) {
        of_section_.push_back(path_of(section.path));
      }
      return std::ssize(paths_) <= most;
    };
    const auto itself = [&](const Path& path) {
      paths_.push_back(path);
      return paths_.size() - 1;
    };
    const auto folder = [&](const Path& path) {
      const auto found = std::ranges::find(paths_, path.parent_path());
      if (found == paths_.end()) return itself(path.parent_path());
      return static_cast<std::size_t>(found - paths_.begin());
    };
    if (!group_by(itself) && !group_by(folder))
      group_by([](const Path&) { return std::size_t{0}; });
    tallies_.resize(std::max<std::size_t>(paths_.size(), 1));
  }

  Tally& of(std::size_t section) { return tallies_[of_section_[section]]; }

  void add_to(nlohmann::ordered_json& figures) const {
    if (paths_.size() < 2) return;
    const std::vector<std::string> names = short_names(paths_);
    for (std::size_t i = 0; i < names.size(); ++i) {
      figures[figures_by_file][names[i]] = figures_of(tallies_[i]);
    }
  }

 private:
  std::vector<Path> paths_;
  std::vector<std::size_t> of_section_;
  std::vector<Tally> tallies_;
};

/// Scores the micro-batches that start at row `next`, and returns the row after them.
Index score_round(Job& job, const Dataset& data, Index next, Tally& tally, Subtotals& subtotals,
                  Predictions* predictions) {
  const BatchLimit limit = job.inputs().recipe.evaluation_limit(*job.inputs().model.objective);
  std::vector<MicroBatch> batches;
  std::vector<Tally*> of_batch;
  // Rows of token files are checked as they are read, so this can fail.
  job.world().together([&] {
    for (Index left = evaluation_round(job.world().size()); left > 0 && next < data.rows();
         --left) {
      const std::vector<Index> rows = data.group_from(next, limit);
      for (MicroBatch& batch : data.micro_batches(rows, limit)) {
        batches.push_back(std::move(batch));
        of_batch.push_back(&subtotals.of(data.section_of(next)));
      }
      next += std::ssize(rows);
    }
  });
  predictions != nullptr ? predictions->classify(batches, tally, of_batch)
                         : job.engine().evaluate(batches, tally, of_batch);
  return next;
}

/// The same for a task after fine-tuning, whose losses may relate the rows of a step to each other.
Index score_step(Job& job, Guide& guide, const Dataset& data, Index next, Tally& tally,
                 Subtotals& subtotals, Predictions* predictions) {
  const Recipe& recipe = job.inputs().recipe;
  const Dataset::Section& section = data.sections()[data.section_of(next)];
  std::vector<Index> rows(std::min(recipe.global_batch, section.first_row + section.rows - next));
  std::iota(rows.begin(), rows.end(), next);
  const GuidedRows guided = guide.prepare(data, job.world().make_together([&] {
    return data.micro_batches(rows, recipe.evaluation_limit(*job.inputs().model.objective));
  }),
                                          0);
  Tally& subtotal = subtotals.of(data.section_of(next));
  job.engine().evaluate(guided.batches, tally, std::vector(guided.batches.size(), &subtotal));
  if (predictions != nullptr) predictions->score(guided.batches);
  guided.add_figures_to(tally);
  guided.add_figures_to(subtotal);
  return next + std::ssize(rows);
}

/// The sums keep the order of the rows, wherever the rounds happen to be cut. A section has the
/// micro-batches that it would have alone.
void score_rows(Job& job, const Dataset& data, const EvaluationContext& context, Tally& tally,
                Subtotals& subtotals) {
  for (std::size_t number = 0; number < data.sections().size(); ++number) {
    subtotals.of(number).add("targets", 0);
    subtotals.of(number).add("examples", static_cast<double>(data.sections()[number].examples));
  }
  Guide own_guide(job.world(), job.inputs(), job.engine());
  Guide& guide = context.guide != nullptr ? *context.guide : own_guide;
  ProgressBar bar("evaluating", data.rows());
  for (Index done = 0; done < data.rows();) {
    context.between_rounds();
    const Index next =
        is_post_training(job.inputs().recipe.task)
            ? score_step(job, guide, data, done, tally, subtotals, context.predictions)
            : score_round(job, data, done, tally, subtotals, context.predictions);
    bar.advance(next - done);
    done = next;
  }
  tally.add("examples", static_cast<double>(data.examples()));
  tally.add("targets", 0);
  if (tally.has("loss") && !std::isfinite(tally.value("loss")))
    throw AgreedError("the evaluation loss is not finite", ExitCode::diverged);
}

void score_answers(Job& job, const EvaluationContext& context, Tally& tally) {
  std::string lines;
  answer_prompts(
      job, [&](const nlohmann::ordered_json& line) { lines += line.dump() + "\n"; },
      context.between_rounds, tally);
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
  Subtotals subtotals(data, context.most_files);
  score_rows(job, data, context, tally, subtotals);
  if (job.inputs().prompt_set) score_answers(job, context, tally);
  nlohmann::ordered_json figures = figures_of(tally);
  subtotals.add_to(figures);
  // Only rank 0 has scored the answers.
  return job.inputs().prompt_set
             ? nlohmann::ordered_json::parse(job.world().broadcast(figures.dump(), 0))
             : figures;
}

std::vector<std::string_view> evaluation_metrics(const Job& job) {
  std::vector<std::string_view> names = job.inputs().model.objective->metrics();
  if (job.inputs().recipe.task == Task::grpo) names = {"reward", "complete_share", "answer_tokens"};
  if (job.inputs().prompt_set)
    names.insert(names.end(), answer_metrics.begin(), answer_metrics.end());
  return names;
}

}  // namespace lockstep
