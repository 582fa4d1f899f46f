#include <fmt/core.h>

#include <algorithm>

#include "app/commands/commands.hpp"
#include "app/report/page_data.hpp"
#include "app/report/ranking.hpp"
#include "app/report/run_list.hpp"
#include "app/report/samples.hpp"
#include "app/report_page.hpp"
#include "app/terminal/console.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

// With more runs than it has colours, the page follows only the best, or those that are clicked.
constexpr std::size_t most_followed = 8;
// With more, the ranking is the news, and the verdicts of runs that were meant to differ are not.
constexpr std::size_t most_compared_aloud = 4;

/// A slip of the hand must not replace a log or a recipe.
Path page_to_write(const std::string& typed) {
  std::error_code error;
  Path page = weakly_canonical(absolute(Path(typed)), error);
  if (error) throw InputError(fmt::format("--out: cannot write {}: {}", typed, error.message()));
  if (!page.has_filename() || (exists(page) && !is_regular_file(page))) {
    throw InputError(fmt::format("--out: expected a file, but {} is a folder or a device", typed));
  }
  if (!exists(page) || in_lower_case(page.extension().string()).starts_with(".htm")) return page;
  const std::string_view opening = report_page.substr(0, report_page.find('\n'));
  std::string start;
  if (!File::open(page).read_more(std::ssize(opening), start) || start == opening) return page;
  throw InputError(
      fmt::format("--out: {} exists and is not an HTML page, so it is left alone", typed));
}

std::string page_with(Json data) {
  constexpr std::string_view marker = "REPORT_DATA";
  const std::size_t at = report_page.find(marker);
  std::string page(report_page.substr(0, at));
  // Inside a script element, only '<' can start anything but text.
  for (const char letter : with_printable_text(std::move(data)).dump()) {
    letter == '<' ? page += "\\u003c" : page += letter;
  }
  return page += report_page.substr(at + marker.size());
}

void say_leaders(const Json& table, const std::vector<RecordedRun>& runs) {
  constexpr std::size_t most_said = 5;
  const Json& rows = table["groups"][0]["rows"];
  say(fmt::format("{} of {} runs have a held-out {} that compares; {} is better", rows.size(),
                  runs.size(), table["metric"].get<std::string>(),
                  table["better"].get<std::string>()));
  for (std::size_t at = 0; at < std::min(most_said, rows.size()); ++at) {
    const Json& row = rows[at];
    if (!row.contains("rank")) break;
    const RecordedRun& run = runs[row["run"]];
    say(fmt::format("{}. {:.6g} at step {}: {}, which {}", row["rank"].get<Index>(),
                    row["best"].get<double>(), row["step"].get<Index>(), run.name, state_of(run)));
  }
}

}  // namespace

void run_report(const Options& options) {
  if (options.paths().empty()) throw InputError("expected at least one RUN to report on");
  const std::string out = options.read<ReportOptions>().page;
  const Path page = page_to_write(out);
  const std::vector<RecordedRun> runs = read_runs(options.paths());
  for (const RecordedRun& run : runs) {
    for (const std::string& warning : run.warnings) say("warning: " + warning);
  }
  const Json rankings = runs.size() > 1 ? rankings_of(runs) : Json::array();
  const std::vector<std::size_t> leaders = leaders_of(rankings, runs.size(), most_followed);
  const bool is_sweep = runs.size() > most_compared_aloud;

  // The runs share the page's size, but a leader keeps about a stretch for two pixels of a chart.
  const std::size_t share = std::min<std::size_t>(6000 / runs.size(), 2000);
  Json data{{"verdicts", verdicts_of(runs)},
            {"rankings", rankings},
            {"options", differing_options(runs)},
            {"leaders", leaders},
            {"is_sweep", is_sweep}};
  for (const Metric& metric : all_metrics) {
    if (!metric.title.empty()) data["titles"].push_back(Json::array({metric.name, metric.title}));
  }
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const bool leads = std::ranges::count(leaders, index) > 0;
    Json shown = page_data_of(runs[index], std::max<std::size_t>(share, leads ? 250 : 50));
    shown["samples"] = leads ? samples_for_page(runs[index]) : Json::array();
    data["runs"].push_back(std::move(shown));
  }
  for (const Json& verdict : data["verdicts"]) {
    if (!is_sweep || !verdict.value("is_expected", false)) say(verdict["headline"]);
  }
  if (is_sweep && !rankings.empty()) say_leaders(rankings[0], runs);
  make_folder(page.parent_path());
  replace_file(page, page_with(std::move(data)));
  say("wrote " + out);
}

}  // namespace lockstep
