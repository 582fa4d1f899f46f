#include "app/compare/comparison.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <set>

namespace lockstep {
namespace {

using RunKind = RecordedRun::Kind;

/// Finds what differs between the lines that two runs logged for one step.
class StepComparer {
 public:
  StepComparer(const RecordedRun& a, const RecordedRun& b) : a_(a), b_(b) {
    const bool are_runs = a.kind == RunKind::run && b.kind == RunKind::run;
    for (const char* name :
         {"examples", "tokens", "targets", "lr", "loss_scale", "loss", "grad_norm", "skipped"}) {
      const Column column{name, a.metrics.column(name), b.metrics.column(name)};
      // A run has no such column if it skipped none of its steps, or all of them.
      const bool may_lack = are_runs && (column.name == "skipped" || column.name == "grad_norm");
      if (may_lack || (!column.a.empty() && !column.b.empty())) columns_.push_back(column);
    }
  }

  /// Both runs have the step.
  std::vector<Comparison::Field> differences_at(Index step) const {
    std::vector<Comparison::Field> fields;
    const std::size_t row_a = a_.metrics.row_of(step).value();
    const std::size_t row_b = b_.metrics.row_of(step).value();
    for (const Column& column : columns_) {
      const double a = column.a.empty() ? NAN : column.a[row_a];
      const double b = column.b.empty() ? NAN : column.b[row_b];
      if (column.name == "skipped") {
        if ((a == 1) != (b == 1)) fields.push_back({"skipped", a == 1, b == 1});
      } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
        fields.push_back({column.name, as_logged(a), as_logged(b)});
      }
    }
    const std::string digest_a = a_.metrics.digest(step).value();
    const std::string digest_b = b_.metrics.digest(step).value();
    if (digest_a != digest_b) fields.push_back({"digest", digest_a, digest_b});
    const double loss_a = a_.evaluations.number(step, "loss");
    const double loss_b = b_.evaluations.number(step, "loss");
    if (fields.empty() && std::islessgreater(loss_a, loss_b) && evaluate_same_data()) {
      fields.push_back({"eval/loss", loss_a, loss_b});
    }
    return fields;
  }

 private:
  struct Column {
    std::string name;
    std::span<const double> a;
    std::span<const double> b;
  };

  static Json as_logged(double value) {
    if (std::isnan(value)) return nullptr;
    const bool is_whole = std::abs(value) < 0x1p53 && value == std::trunc(value);
    return is_whole ? Json(static_cast<Index>(value)) : Json(value);
  }

  bool evaluate_same_data() const { return has_same_data(a_.identity, b_.identity, "eval-data"); }

  const RecordedRun& a_;
  const RecordedRun& b_;
  std::vector<Column> columns_;
};

void find_first_difference(const RecordedRun& a, const RecordedRun& b, Comparison& result) {
  const StepComparer comparer(a, b);
  for (const Index step : a.metrics.steps()) {
    if (!a.metrics.digest(step) || !b.metrics.digest(step)) continue;
    result.fields = comparer.differences_at(step);
    (result.fields.empty() ? result.identical_through : result.first_difference) = step;
    if (result.first_difference) return;
  }
}

std::string side_by_side(const RecordedRun& a, const std::string& of_a, const RecordedRun& b,
                         const std::string& of_b) {
  return fmt::format("{} in {} and {} in {}", of_a, a.name, of_b, b.name);
}

std::set<std::string> used_by_jobs(const RecordedRun& run, Index first, Index last,
                                   std::string RecordedJob::*field) {
  std::set<std::string> used;
  for (const RecordedJob* job : run.jobs_of(first, last)) used.insert(job->*field);
  used.erase("");
  return used;
}

/// Whether a change may lie behind the first difference. `rates_agree` up to and at that step.
bool may_explain(const IdentityChange& change, bool rates_agree) {
  const std::string& name = change.name;
  if (change.part == "fingerprints") return !name.starts_with("eval-data");
  if (change.part == "config") return name != "transformers_version" && name != "_name_or_path";
  const bool is_of_schedule = name == "steps" || name == "lr" || name.starts_with("lr-") ||
                              name.starts_with("warmup-") || name.starts_with("schedule-");
  return !(is_of_schedule && rates_agree);
}

void find_causes(const RecordedRun& a, const RecordedRun& b, Index step, Comparison& result) {
  std::vector<Comparison::Cause>& causes = result.causes;
  const Index first = result.identical_through.value_or(0) + 1;
  const bool rates_agree =
      step == first && a.metrics.number(step, "lr") == b.metrics.number(step, "lr");
  std::vector<std::string> options;
  for (const IdentityChange& change : result.changes) {
    if (may_explain(change, rates_agree)) options.push_back(change.label());
  }
  if (!options.empty()) {
    causes.push_back({"recipe", options.size() > 3 ? "the recipes differ"
                                                   : fmt::format("the recipes differ in {}",
                                                                 fmt::join(options, " and "))});
  }
  for (const RecordedRun* run : {&a, &b}) {
    const auto earlier = run->earlier_recipes.lower_bound(first);
    if (earlier == run->earlier_recipes.end()) continue;
    causes.push_back(
        {"earlier_recipe", fmt::format("{} had another recipe until step {}, kept as {}", run->name,
                                       earlier->first, earlier->second.string())});
  }
  bool is_all_known = !a.identity.empty() && !b.identity.empty();
  for (const auto& [kind, field] :
       {std::pair{"processor", &RecordedJob::processor}, {"build", &RecordedJob::build}}) {
    const std::set<std::string> of_a = used_by_jobs(a, first, step, field);
    const std::set<std::string> of_b = used_by_jobs(b, first, step, field);
    if (of_a.empty() || of_b.empty()) {
      is_all_known = false;
    } else if (of_a != of_b) {
      const auto listed = [](const auto& names) {
        return fmt::format("'{}'", fmt::join(names, "', '"));
      };
      causes.push_back(
          {kind, fmt::format("the {} is {}, and bits are equal only with one {}", kind,
                             side_by_side(a, listed(of_a), b, listed(of_b)),
                             field == &RecordedJob::build ? "build" : "kind of processor")});
    }
  }
  if (!causes.empty()) return;
  causes.push_back(
      {"unknown",
       fmt::format(
           "{}; 'lockstep verify' can replay a run to check it",
           is_all_known
               ? "not the recipe, the build or the kind of processor, which leaves faulty "
                 "hardware, a change inside the files of weights, or a bug"
               : "not known, since the recipe, build or processor of that step is not on record")});
}

std::string verdict_on(const RecordedRun& a, const RecordedRun& b, const Comparison& result) {
  const std::string both = fmt::format("{} and {}", a.name, b.name);
  const Index agreed = result.identical_through.value_or(0);
  if (!result.first_difference) {
    if (!result.identical_through) return both + " have no step in common";
    const bool is_one_step = a.kind == RunKind::checkpoint || b.kind == RunKind::checkpoint;
    return fmt::format("{} are identical {} step {}{}", both, is_one_step ? "at" : "through",
                       agreed, result.changes.empty() ? "" : ", but their recipes differ");
  }
  const Index step = *result.first_difference;
  if (step == agreed + 1) return fmt::format("{} part at step {}", both, step);
  if (agreed > 0) return fmt::format("{} part after step {}, and by step {}", both, agreed, step);
  return fmt::format("{} differ at step {}, the first that both have", both, step);
}

/// Where in a step the difference arose, given equal weights before it.
const char* origin_of_difference(const std::string& first_field) {
  if (first_field == "lr") return "the learning rate";
  if (first_field == "loss_scale") return "the loss scale";
  if (first_field == "loss") return "the forward pass";
  if (first_field == "grad_norm") return "the backward pass";
  if (first_field == "digest" || first_field == "skipped") return "the updated weights";
  return first_field == "eval/loss" ? "the evaluation" : "the rows";
}

std::vector<std::string> details_of(const RecordedRun& a, const RecordedRun& b,
                                    const Comparison& result) {
  std::vector<std::string> lines;
  const auto tell = [&](const std::string& name, const std::string& of_a, const std::string& of_b) {
    lines.push_back(fmt::format("{} is {}", name, side_by_side(a, of_a, b, of_b)));
  };
  const bool are_runs = a.kind == RunKind::run && b.kind == RunKind::run;
  if (result.first_difference) {
    const Index agreed = result.identical_through.value_or(0);
    if (*result.first_difference == agreed + 1 && are_runs) {
      lines.push_back(fmt::format(
          "{} first in {}",
          agreed == 0 ? "they differ"
                      : fmt::format("they are identical through step {}, and then differ", agreed),
          origin_of_difference(result.fields.front().name)));
    }
  } else if (a.metrics.last_step() != b.metrics.last_step() &&
             (are_runs || !result.identical_through)) {
    tell("the last step", std::to_string(a.metrics.last_step()),
         std::to_string(b.metrics.last_step()));
  }
  for (const Comparison::Field& field : result.fields)
    tell(field.name, field.a.dump(), field.b.dump());
  for (const Comparison::Cause& cause : result.causes) lines.push_back("cause: " + cause.text);
  for (const IdentityChange& change : result.changes) {
    tell(change.label(), IdentityChange::shown(change.before), IdentityChange::shown(change.now));
  }
  return lines;
}

}  // namespace

Comparison Comparison::of(const RecordedRun& a, const RecordedRun& b) {
  Comparison result;
  if (!a.identity.empty() && !b.identity.empty())
    result.changes = changes_between(a.identity, b.identity);
  find_first_difference(a, b, result);
  if (result.first_difference) find_causes(a, b, *result.first_difference, result);
  result.verdict = verdict_on(a, b, result);
  result.details = details_of(a, b, result);
  return result;
}

}  // namespace lockstep
