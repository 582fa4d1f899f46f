#include "app/report/samples.hpp"

#include <fmt/core.h>

#include "io/run/run_folder.hpp"

namespace lockstep {
namespace {

// They bound the size of a page.
constexpr Index most_shown_steps = 8;
constexpr Index most_shown_answers = 32;

Json answers_for_page(const Path& file) {
  Json answers = Json::array();
  for (const Json& line : read_log_objects(file)) {
    if (std::ssize(answers) == most_shown_answers) break;
    Json& shown = answers.emplace_back();
    for (const char* name : {"origin", "prompt", "answer"}) {
      const Json value = field_of(line, name);
      const std::string text = value.is_string() ? value.get<std::string>() : "";
      const std::string start = fmt::format("{:.4000}", text);
      shown[name] = start + (start.size() < text.size() ? " [\u2026]" : "");
    }
    for (const char* name : {"group", "reward", "advantage"}) {
      if (field_of(line, name).is_number()) shown[name] = line[name];
    }
    shown["complete"] = field_of(line, "complete") == true;
  }
  return answers;
}

}  // namespace

Json samples_for_page(const RecordedRun& run) {
  const std::map<Index, Path> by_step = sample_files(run.path);
  const std::vector<std::pair<Index, Path>> files(by_step.begin(), by_step.end());
  const Index count = std::min(most_shown_steps, std::ssize(files));
  Json steps = Json::array();
  for (Index i = 0; i < count; ++i) {
    const auto& [step, file] = files[i * (std::ssize(files) - 1) / std::max<Index>(count - 1, 1)];
    steps.push_back({{"step", step}, {"answers", answers_for_page(file)}});
  }
  return steps;
}

}  // namespace lockstep
