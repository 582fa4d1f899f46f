#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/commands/commands.hpp"
#include "app/commands/named_checkpoints.hpp"
#include "app/job/evaluation.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

void require_new_file(const Options& options, const std::string& option, const Path& file) {
  std::error_code unreadable;
  if (file.empty()) return;
  if (is_present(file)) options.reject(option, "a new file, since none is overwritten");
  if (!is_directory(absolute(file).parent_path(), unreadable))
    options.reject(option, "a new file in a folder that exists");
}

std::string figures_for_people(const nlohmann::ordered_json& figures) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : figures.items()) {
    if (value.is_number_float())
      parts.push_back(fmt::format("{} {:#.5g}", name, value.get<double>()));
    if (value.is_number_integer()) parts.push_back(fmt::format("{} {}", name, value.get<Index>()));
  }
  std::string text = fmt::to_string(fmt::join(parts, ", "));
  if (!figures.contains(figures_by_file)) return text;
  for (const auto& [file, own] : figures.at(figures_by_file).items())
    text += fmt::format("\n  {}: {}", printable(file), figures_for_people(own));
  return text;
}

}  // namespace

void run_eval(const Communicator& world, const Options& typed) {
  const auto outputs = world.make_together([&] { return typed.read<EvalOptions>(); });
  world.together([&] {
    if (world.rank() != 0) return;
    require_new_file(typed, "answers", outputs.answers);
    require_new_file(typed, "predictions", outputs.predictions);
  });
  world.require_same("--predictions", outputs.predictions);
  const Options options = with_open_checkpoints(world, typed);
  Job job(world, options, Command::eval);
  remove_files_of_checkpoints(options);
  std::optional<Predictions> predictions;
  world.together([&] {
    if (outputs.predictions.empty()) return;
    const Dataset& data = job.inputs().data;
    const bool has_labels = !data.seen_labels().empty() || data.feedback() != Feedback::none;
    if (!has_labels && options.on_command_line("label-field"))
      options.reject("label-field", "a field in which some record has a label");
    predictions.emplace(job, data);
  });
  job.start();
  job.load_initial_weights();
  const nlohmann::ordered_json result =
      evaluate(job, job.inputs().data,
               {.answers = outputs.answers, .predictions = predictions ? &*predictions : nullptr});
  world.together([&] {
    if (!job.leads()) return;
    if (predictions) {
      replace_file(outputs.predictions, predictions->take_lines());
      say("wrote the predictions to " + outputs.predictions.string());
    }
    if (!print_line(prints_for_people() ? figures_for_people(result) : result.dump()))
      throw Error("cannot write to standard output");
  });
}

}  // namespace lockstep
