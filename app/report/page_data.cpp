#include "app/report/page_data.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/inputs/identity.hpp"
#include "app/report/run_list.hpp"
#include "app/report/thinning.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

Json curves_of(const RecordedRun& run, std::size_t stretches) {
  Json curves = Json::object();
  const auto add = [&](const std::string& name, const StepLog& log,
                       std::span<const double> values) {
    Json curve;
    for (const std::size_t row : thinned_rows(values, stretches)) {
      curve["steps"].push_back(log.steps()[row]);
      curve["values"].push_back(values[row]);
    }
    if (curve.is_null()) return;
    curve["logged"] =
        std::ranges::count_if(values, [](double value) { return std::isfinite(value); });
    curves[name] = std::move(curve);
  };
  for (const Metric& metric : all_metrics) {
    if (!metric.title.empty())
      add(std::string(metric.name), run.metrics, run.metrics.column(metric.name));
  }
  // A run of transformers may have evaluated metrics that are not declared here.
  for (const auto& [name, values] : run.evaluations.columns()) {
    if (name.starts_with("files/") && !name.ends_with("/loss")) continue;
    const Metric* metric = find_metric(name);
    if (metric == nullptr || metric->reduction != Reduction::count)
      add("eval/" + name, run.evaluations, values);
  }
  return curves;
}

/// Mean seconds of a step, by part, over the steps that log their parts.
Json time_by_part(const StepLog& log) {
  constexpr std::string_view prefix = "time/";
  Json parts = Json::object();
  std::vector<bool> has_parts(log.steps().size());
  for (const auto& [name, values] : log.columns()) {
    if (!name.starts_with(prefix)) continue;
    double sum = 0;
    for (std::size_t row = 0; row < values.size(); ++row) {
      if (std::isnan(values[row])) continue;
      sum += values[row];
      has_parts[row] = true;
    }
    parts[name.substr(prefix.size())] = sum;
  }
  const auto steps = static_cast<double>(std::count(has_parts.begin(), has_parts.end(), true));
  for (Json& part : parts) part = part.get<double>() / steps;
  return parts;
}

/// By block, over the last tenth of the steps.
Json loads_by_block(const StepLog& log) {
  constexpr std::string_view prefix = "expert_load/";
  const auto recent_mean = [](std::span<const double> values) {
    double sum = 0;
    double count = 0;
    for (const double value : values.last(ceil_div(std::ssize(values), 10))) {
      if (std::isnan(value)) continue;
      sum += value;
      ++count;
    }
    return sum / count;
  };
  Json blocks = Json::object();
  for (const auto& [name, values] : log.columns()) {
    if (!name.starts_with(prefix)) continue;
    const std::string block = name.substr(prefix.size());
    blocks[block] = {{"load", recent_mean(values)},
                     {"idle", recent_mean(log.column("idle_experts/" + block))}};
  }
  return blocks;
}

/// Of the job that took the last step, since each may have had another layout.
Json memory_by_tier(const RecordedRun& run) {
  const std::vector<Index>& steps = run.metrics.steps();
  const auto jobs = run.jobs_of(run.metrics.last_step(), run.metrics.last_step());
  const std::size_t first_row =
      std::ranges::upper_bound(steps, jobs.empty() ? 0 : jobs.front()->after_step) - steps.begin();
  const Json arenas = run.model_step ? field_of(run.resources, "arenas") : Json();
  Json tiers = Json::object();
  for (const std::string tier : {"device", "host", "disk"}) {
    double peak = NAN;
    const std::span<const double> bytes = run.metrics.column("memory/" + tier);
    for (std::size_t row = first_row; row < bytes.size(); ++row) peak = std::fmax(peak, bytes[row]);
    Json parts = field_of(arenas, tier);
    const Json total = field_of(parts, "total");
    if (std::isnan(peak) && total.is_number()) peak = total;
    if (std::isnan(peak) || peak <= 0) continue;
    if (!parts.is_object()) parts = Json::object();
    parts.erase("total");
    tiers[tier] = {{"peak", peak}, {"parts", parts}};
  }
  return tiers;
}

/// As text, since a script would round a large seed.
Json settings_as_text(const Json& settings) {
  Json texts = Json::object();
  if (!settings.is_object()) return texts;
  for (const auto& setting : settings.items()) {
    const Json& value = setting.value();
    const bool is_names =
        value.is_array() && std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
    texts[setting.key()] = is_names ? abridged_list(value) : IdentityChange::shown(value);
  }
  return texts;
}

Json job_for_page(const RecordedJob& job) {
  Json machine = Json::object();
  for (const auto& [name, text] : {std::pair{"build", job.build},
                                   {"processor", job.processor},
                                   {"ranks", job.ranks > 0 ? std::to_string(job.ranks) : ""},
                                   {"hosts", abridged_list(job.hosts)}}) {
    if (!text.empty()) machine[name] = text;
  }
  return {{"after_step", job.after_step},
          {"is_of_branch", !job.origin.empty()},
          {"started", job.started},
          {"machine", machine},
          {"layout", settings_as_text(job.layout)}};
}

/// The first warnings and the last faults.
Json events_for_page(const std::vector<RecordedEvent>& events) {
  constexpr Index most = 200;
  Index faults_left = std::ranges::count_if(events, &RecordedEvent::is_fault);
  Index warnings = 0;
  Json shown = Json::array();
  for (const RecordedEvent& event : events) {
    if (event.is_fault() ? faults_left-- > most : ++warnings > most) continue;
    shown.push_back({{"step", event.step},
                     {"kind", event.kind},
                     {"is_fault", event.is_fault()},
                     {"message", fmt::format("{:.2000}", event.message)}});
  }
  return shown;
}

}  // namespace

std::string abridged_list(const std::vector<std::string>& names) {
  constexpr std::size_t most = 3;
  if (names.size() <= most) return fmt::to_string(fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(names).first(most), ", "),
                     names.size() - most);
}

Json page_data_of(const RecordedRun& run, std::size_t stretches) {
  Json data{{"name", run.name},
            {"path", run.path.string()},
            {"is_of_transformers", run.kind == RecordedRun::Kind::trainer_state},
            {"state", state_of(run)},
            {"has_failed", standing_fault(run) != nullptr},
            {"has_started", has_started(run)},
            {"is_finished", run.model_step.has_value()},
            {"last_step", run.metrics.last_step()},
            {"skipped", std::ranges::count(run.metrics.column("skipped"), 1.0)},
            {"curves", curves_of(run, stretches)},
            {"time", time_by_part(run.metrics)},
            {"memory", memory_by_tier(run)},
            {"experts", loads_by_block(run.metrics)},
            {"jobs", Json::array()},
            {"events", events_for_page(run.events)},
            {"event_count", run.events.size()},
            {"warnings", run.warnings}};
  for (const char* part : {"recipe", "config", "fingerprints"}) {
    data[part] = settings_as_text(field_of(run.identity, part));
  }
  for (const RecordedJob* job : run.jobs_of(1, std::numeric_limits<Index>::max())) {
    data["jobs"].push_back(job_for_page(*job));
  }
  return data;
}

}  // namespace lockstep
