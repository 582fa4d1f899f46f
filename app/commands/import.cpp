#include "app/commands/command_line.hpp"
#include "app/import/translation.hpp"
#include "app/planning/layout.hpp"
#include "app/recipe/recipe.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

/// Values out of range are refused here, and not when the job has waited in a queue.
void require_usable(const Translation& translation, int ranks) {
  std::vector<std::string> arguments;
  for (const auto& [name, values, source] : translation.options()) {
    if (name == "adapter") continue;  // Like the model, it need not be on this host.
    for (const std::string& value : values) {
      // Nor need a data set be in this host's cache, where a path is never sought.
      const bool is_absent = name.ends_with("data") && !is_present(value);
      arguments.push_back(
          fmt::format("--{}={}", name, is_absent ? absolute(Path(value)).string() : value));
    }
  }
  if (!translation.find("model")) arguments.emplace_back("--model=any");
  in_context("the imported recipe", [&] {
    const Options options = parse_options(Command::plan, arguments);
    Recipe::read(options, Command::plan);
    if (ranks > 1 || !translation.find("shard-size"))
      Layout::read(options, Command::plan, ranks, 1);
  });
}

}  // namespace

void run_import(const Options& options) {
  if (options.paths().empty())
    throw InputError("expected a DeepSpeed JSON or LLaMA-Factory YAML FILE");
  const Index ranks = options.read<PlanOptions>().ranks;
  const Translation translation =
      Translation::of_files({options.paths().begin(), options.paths().end()},
                            options.has("ranks") ? std::optional(ranks) : std::nullopt);
  require_usable(translation, static_cast<int>(ranks));
  for (const std::string& warning : translation.warnings()) say("warning: " + warning);
  if (!print_line(std::string(trimmed(translation.to_yaml()))))
    throw Error("cannot write to standard output");
}

}  // namespace lockstep
