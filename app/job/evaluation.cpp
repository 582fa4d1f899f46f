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

/// Consecutive rows of one section, which make at most one micro-batch.
struct RowGroup {
  std::size_t section;
  std::vector<Index> rows;
};

void score_round(Job& job, const Dataset& data, const std::vector<RowGroup>& round, Tally& tally,
                 Subtotals& subtotals) {
  std::vector<MicroBatch> batches;
  std::vector<Tally*> of_batch;
  // Rows of token files are checked as they are read, so this can fail.
  job.world().together([&] {
    for (const auto& [section, rows] : round) {
      for (MicroBatch& batch : data.micro_batches(rows, std::ssize(rows))) {
        batches.push_back(std::move(batch));
        of_batch.push_back(&subtotals.of(section));
      }
    }
  });
  job.engine().evaluate(batches, tally, of_batch);
}

/// The sums keep the order of the rows, wherever the rounds happen to be cut. A section has the
/// micro-batches that it would have alone.
void score_rows(Job& job, const Dataset& data, const EvaluationContext& context, Tally& tally,
                Subtotals& subtotals) {
  const Index size = job.inputs().model.objective->scored_rows(job.inputs().recipe.micro_batch);
  ProgressBar bar("evaluating", data.rows());
  std::vector<RowGroup> round;
  for (std::size_t number = 0; number < data.sections().size(); ++number) {
    const Dataset::Section& section = data.sections()[number];
    subtotals.of(number).add("targets", 0);
    subtotals.of(number).add("examples", static_cast<double>(section.examples));
    const Index end = section.first_row + section.rows;
    for (Index first = section.first_row; first < end; first += size) {
      std::vector<Index> rows(std::min(size, end - first));
      std::iota(rows.begin(), rows.end(), first);
      const Index done = rows.back() + 1;
      round.push_back({number, std::move(rows)});
      if (std::ssize(round) < evaluation_round(job.world().size()) && done < data.rows()) continue;
      context.between_rounds();
      score_round(job, data, round, tally, subtotals);
      bar.advance(done - round.front().rows.front());
      round.clear();
    }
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
  if (job.inputs().prompt_set)
    names.insert(names.end(), answer_metrics.begin(), answer_metrics.end());
  return names;
}

}  // namespace lockstep
