#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "app/commands/commands.hpp"
#include "app/report/page_data.hpp"
#include "app/report_page.hpp"
#include "app/terminal/console.hpp"
#include "model/objectives/metrics.hpp"

namespace lockstep {
namespace {

/// The last `count` parts of a path.
std::string tail_of_path(const Path& path, Index count) {
  const Path whole = (absolute(path) / "").lexically_normal().parent_path();
  const Index parts = std::distance(whole.begin(), whole.end());
  Path tail;
  for (auto part = std::next(whole.begin(), parts - std::min(count, parts)); part != whole.end();
       ++part)
    tail /= *part;
  return tail;
}

/// Gives each run the shortest end of its path that tells it from the others.
void shorten_names(std::vector<RecordedRun>& runs) {
  for (RecordedRun& run : runs) {
    Index count = 0;
    const auto is_mistaken_for = [&](const RecordedRun& other) {
      return tail_of_path(other.path, count) == tail_of_path(run.path, count) &&
             tail_of_path(other.path, INT_MAX) != tail_of_path(run.path, INT_MAX);
    };
    do {
      run.name = tail_of_path(run.path, ++count);
    } while (std::ranges::any_of(runs, is_mistaken_for));
  }
}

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

}  // namespace

void run_report(const Options& options) {
  if (options.paths().empty()) throw InputError("expected at least one RUN to report on");
  const std::string out = options.read<ReportOptions>().page;
  const Path page = page_to_write(out);
  std::vector<RecordedRun> runs;
  for (const std::string& path : options.paths()) {
    for (const std::string& warning : runs.emplace_back(RecordedRun::read(path)).warnings)
      say("warning: " + warning);
  }
  shorten_names(runs);

  // The runs share the page's size, but each keeps about a stretch for two pixels of a chart.
  const std::size_t stretches = std::clamp<std::size_t>(6000 / runs.size(), 250, 2000);
  Json data{{"verdicts", verdicts_of(runs)}};
  for (const Metric& metric : all_metrics) {
    if (!metric.title.empty()) data["titles"].push_back(Json::array({metric.name, metric.title}));
  }
  for (const RecordedRun& run : runs) data["runs"].push_back(page_data_of(run, stretches));
  for (const Json& verdict : data["verdicts"]) say(verdict["headline"]);
  make_folder(page.parent_path());
  replace_file(page, page_with(std::move(data)));
  say("wrote " + out);
}

}  // namespace lockstep
