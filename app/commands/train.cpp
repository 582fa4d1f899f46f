#include <fmt/core.h>

#include "app/commands/commands.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "app/training/training.hpp"

namespace lockstep {

void run_train(const Communicator& world, const Options& options) {
  RunOptions run_options = world.make_together([&] { return RunOptions::read(options); });
  for (const auto& [name, value] : run_options.shared_part()) world.require_same(name, value);
  if (run_options.time_limit) stop_after(*run_options.time_limit);

  std::string when = "while loading, with nothing to save";
  std::optional<Run> run;
  try {
    run.emplace(world, options, std::move(run_options));
    if (run->is_finished()) {
      if (world.rank() == 0) say(run->options().folder.string() + " is finished; nothing to do");
      return run->end_tracking(Tracker::Ending::completed);
    }
    const std::optional<Index> saved_step = train_until_stopped(world, *run);
    if (!saved_step) return run->end_tracking(Tracker::Ending::completed);
    when = fmt::format("with step {} saved", *saved_step);
  } catch (const AgreedError& error) {
    if (error.code() != ExitCode::stopped) throw;
  }
  if (run) run->end_tracking(Tracker::Ending::stopped);
  throw AgreedError(
      fmt::format("stopped by {} {}; the same command goes on from there", stop_reason(), when),
      ExitCode::stopped);
}

}  // namespace lockstep
