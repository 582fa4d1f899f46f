#include "app/report/ranking.hpp"

#include <algorithm>
#include <numeric>

#include "app/report/measures.hpp"
#include "app/report/page_data.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

/// A run's evaluations, and what each job that made some of them measured.
class Entrant {
 public:
  explicit Entrant(const RecordedRun& run)
      : run_(&run), measure_(measure_at(run.identity, last())) {
    if (run.kind != RecordedRun::Kind::run) return;
    for (const Json& job : read_log_objects(run.path / "jobs.jsonl")) {
      const Json after = field_of(job, "after_step");
      if (!after.is_number_integer()) continue;
      identities_.erase(identities_.lower_bound(after.get<Index>()), identities_.end());
      identities_[after.get<Index>()] = field_of(job, "identity");
    }
  }

  /// Null if it has no value that was measured as the run measures now.
  Json row_for(const Metric& metric) const {
    // GRPO's loss is about 0 whatever the model, since advantages sum to 0.
    if (metric.name == "loss" && task() == "grpo") return {};
    const std::span<const double> values = run_->evaluations.column(metric.name);
    Json row;
    for (std::size_t at = 0; at < values.size(); ++at) {
      const Index step = run_->evaluations.steps()[at];
      if (!std::isfinite(values[at]) || !still_counts(step, metric)) continue;
      if (row.is_null() || metric.beats(values[at], row["best"])) {
        row["best"] = values[at];
        row["step"] = step;
        row["is_kept"] = run_->model_step == step || run_->checkpoints.contains(step) ||
                         run_->kind == RecordedRun::Kind::trainer_state;
      }
      row["last"] = values[at];
    }
    return row;
  }

  std::vector<std::string> differences(const Entrant& other, const Metric& metric) const {
    if (run_->kind != other.run_->kind) return {"trainer"};
    return measure_.differences(other.measure_, metric.name);
  }

  /// The one by which it chose its model, or else the one that other settings change least.
  std::string telling_metric() const {
    for (const Json& best : read_log_objects(run_->path / "best.json")) {
      for (const auto& field : best.items()) {
        if (find_metric(field.key()) != nullptr) return field.key();
      }
    }
    if (task() == "grpo") return "reward";
    return run_->evaluations.column("accuracy").empty() ? "loss" : "accuracy";
  }

 private:
  Json task() const { return field_of(measure_.recipe(), "task"); }
  Index last() const { return run_->evaluations.last_step(); }

  Measure measure_at(const Json& identity, Index step) const {
    return {identity, run_->evaluations.number(step, "targets"),
            run_->evaluations.number(step, "examples")};
  }

  // A resume may have changed the recipe or the held-out data.
  bool still_counts(Index step, const Metric& metric) const {
    const auto later = identities_.lower_bound(step);
    if (later == identities_.begin()) return true;
    const Json& identity = std::prev(later)->second;
    return !identity.is_object() || identity == run_->identity ||
           measure_at(identity, step).differences(measure_, metric.name).empty();
  }

  const RecordedRun* run_;
  Measure measure_;
  std::map<Index, Json> identities_;  ///< By the step after which a job began.
};

/// Equal values share a rank. A run that ended in a fault has no model, so it gets none.
void rank_rows(std::vector<Json>& rows, const Metric& metric) {
  std::ranges::stable_sort(rows, [&](const Json& one, const Json& other) {
    if (one["has_failed"] != other["has_failed"]) return other["has_failed"] == true;
    return metric.beats(one["best"], other["best"]);
  });
  for (std::size_t at = 0; at < rows.size() && rows[at]["has_failed"] == false; ++at) {
    const bool is_tie = at > 0 && rows[at]["best"] == rows[at - 1]["best"];
    rows[at]["rank"] = is_tie ? rows[at - 1]["rank"] : Json(at + 1);
  }
}

Json groups_for(const Metric& metric, const std::vector<RecordedRun>& runs,
                const std::vector<Entrant>& entrants) {
  struct Group {
    const Entrant* first;
    std::vector<Json> rows = {};
  };
  std::vector<Group> groups;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const Entrant& entrant = entrants[index];
    Json row = entrant.row_for(metric);
    if (row.is_null()) continue;
    row["run"] = index;
    row["has_failed"] = standing_fault(runs[index]) != nullptr;
    auto group = std::ranges::find_if(groups, [&](const Group& each) {
      return each.first->differences(entrant, metric).empty();
    });
    if (group == groups.end()) group = groups.insert(group, {&entrant});
    group->rows.push_back(std::move(row));
  }
  std::ranges::stable_sort(groups, std::greater(),
                           [](const Group& group) { return group.rows.size(); });
  Json shown = Json::array();
  for (Group& group : groups) {
    rank_rows(group.rows, metric);
    shown.push_back({{"rows", group.rows},
                     {"differs_in", groups.front().first->differences(*group.first, metric)}});
  }
  return shown;
}

}  // namespace

Json rankings_of(const std::vector<RecordedRun>& runs) {
  const std::vector<Entrant> entrants(runs.begin(), runs.end());
  std::map<std::string, int, std::less<>> votes;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    // Only a finished run says which metric it was told to keep the best of.
    const int weight = is_present(runs[index].path / "best.json") ? std::ssize(runs) : 1;
    if (!runs[index].evaluations.steps().empty()) votes[entrants[index].telling_metric()] += weight;
  }
  std::vector<Json> tables;
  for (const Metric& metric : all_metrics) {
    if (metric.better == Better::neither) continue;
    Json groups = groups_for(metric, runs, entrants);
    if (groups.empty()) continue;
    tables.push_back({{"metric", metric.name},
                      {"better", metric.better == Better::lower ? "lower" : "higher"},
                      {"groups", std::move(groups)}});
  }
  std::ranges::stable_sort(tables, std::greater(), [&](const Json& table) {
    return votes[table["metric"].get<std::string>()];
  });
  return tables;
}

std::vector<std::size_t> leaders_of(const Json& rankings, std::size_t runs, std::size_t count) {
  std::vector<std::size_t> places(runs, runs);
  std::size_t next = 0;
  for (const Json& group : rankings.empty() ? rankings : rankings[0]["groups"]) {
    for (const Json& row : group["rows"]) {
      if (row.contains("rank")) places[row["run"]] = next++;
    }
  }
  std::vector<std::size_t> leaders(runs);
  std::iota(leaders.begin(), leaders.end(), 0);
  std::ranges::stable_sort(leaders, {}, [&](std::size_t run) { return places[run]; });
  leaders.resize(std::min(count, runs));
  return leaders;
}

}  // namespace lockstep
