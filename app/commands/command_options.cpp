#include "app/commands/command_options.hpp"

#include <fmt/core.h>

#include "app/planning/layout.hpp"
#include "io/weights/model_folder.hpp"

namespace lockstep {

void LaunchOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::general);
  list.add("config", config, text("FILE"), "Flat YAML with the names below; the command line wins")
      .also_for(Command::export_model);
  list.start(Section::layout);
  list.add("hang-timeout", hang_timeout, time_span(),
           "End the job when a collective takes this long (30m, or four predicted steps)");
  list.add("progress", shows_progress, boolean(),
           "Show a bar with loss, speed and time left (on a terminal)");
}

void EvalOptions::declare(OptionList& list) {
  list.start(Section::generation);
  list.add("answers", answers, value_types::text("FILE"),
           "Where to write the answers, as JSON lines");
  list.add("predictions", predictions, value_types::text("FILE"),
           "Where to write each record's class or reward, as JSON lines");
}

void PlanOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::plan);
  list.add("ranks", ranks, whole(1, Layout::most_ranks), "Ranks of the job")
      .by_default("1")
      .also_for(Command::import_config);
  list.add("ranks-per-node", ranks_per_node, whole(1, Layout::most_ranks),
           "Ranks that share a node like this one (as many as it has cores)");
  list.add("json", prints_json, on_switch(), "Print one JSON object");
}

void PrepareOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::prepare);
  list.add("show", shown_rows, whole(1, Index{1} << 32),
           "Print the first N rows as the model will see them");
  list.add("show-as", shows_text, choice<bool>({{"json", false}, {"text", true}}),
           "Ids and labels, or text with its targets marked")
      .by_default("json");
}

void VerifyOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::verify);
  list.add("verify-steps", steps, whole(1, 100'000), "Steps to compare").by_default("3");
  list.add("replay", replayed, text("PATH"),
           "Go on from a run's checkpoint instead, and compare with that run's log");
}

void ExportOptions::declare(OptionList& list) {
  using namespace value_types;
  list.start(Section::exporting);
  list.add("merge", merges, on_switch(), "Add a LoRA adapter into its base model, or into --model");
  list.add("max-file-size", file_bytes, byte_size(),
           "Start another file of weights beyond this size")
      .by_default(fmt::format("{}G", ModelExport::usual_file_bytes >> 30));
}

void ReportOptions::declare(OptionList& list) {
  list.start(Section::run);
  list.add("out", page, value_types::text("FILE"), "The HTML page to write")
      .required()
      .only_for({Command::report});
}

}  // namespace lockstep
