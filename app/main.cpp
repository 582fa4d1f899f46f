#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "app/commands/help.hpp"
#include "app/commands/shared_output.hpp"
#include "app/job/launch.hpp"
#include "app/options/parser.hpp"
#include "app/options/print_options.hpp"
#include "app/terminal/console.hpp"
#include "app/terminal/stop_signals.hpp"
#include "app/version.hpp"
#include "io/system/hdf5.hpp"
#include "model/kernels/kernels.hpp"
#include "parallel/comm/affinity.hpp"
#include "parallel/comm/launch_task.hpp"
#include "parallel/comm/watchdog.hpp"

namespace lockstep {
namespace {

using Arguments = std::vector<std::string>;

const CommandSpec* command_in(const Arguments& arguments) {
  return arguments.empty() ? nullptr : find_command(arguments.front());
}

std::string version() {
  return fmt::format("lockstep {}\n{}; {}; kernels: {}", LOCKSTEP_VERSION,
                     Device::runtime_version(), MpiSession::library_version(),
                     describe_tuned_kernels());
}

/// Answers --help and --version without starting MPI or Kokkos, which a login node may not allow.
bool print_help_or_version(const Arguments& arguments, bool is_repeat) {
  const auto has = [&](const char* flag) { return std::ranges::count(arguments, flag) > 0; };
  const bool starts_with_help = !arguments.empty() && arguments.front() == "help";
  const bool wants_help = has("--help") || has("-h") || starts_with_help;
  if (!wants_help && !has("--version")) return false;
  const Arguments rest(arguments.begin() + (starts_with_help ? 1 : 0), arguments.end());
  if (!is_repeat) print_line(wants_help ? help_text(command_in(rest), has("-h")) : version());
  return true;
}

ExitCode run_alone(const CommandSpec& command, const Arguments& arguments) {
  try {
    const Options options = parse_options(command.command, {arguments.begin() + 1, arguments.end()},
                                          even_share_of_processors(1));
    if (command.judge_alone != nullptr) return command.judge_alone(options);
    const auto work = [&] { command.run_alone(options); };
    if (command.command == Command::export_model || command.command == Command::report) {
      write_once_among_tasks(options.text("out"), fmt::format("{}", fmt::join(arguments, "\n")),
                             work);
    } else {
      work();
    }
    return ExitCode::done;
  } catch (const Error& error) {
    say(std::string("error: ") + error.what());
    return error.code();
  }
}

[[noreturn]] void end_job(const std::string& report) {
  if (!report.empty()) say("error: " + report);
  MpiSession::abort(ExitCode::failed);
}

[[noreturn]] void end_hung_job(const std::string& report) {
  end_job(report + "; --hang-timeout sets how long to wait");
}

void run_command(const Communicator& world, const Arguments& arguments, Watchdog& watchdog) {
  require_sound_launch(world);
  const CommandSpec* command = command_in(arguments);
  const int processors = share_of_processors(world);
  Options options = world.make_together([&] {
    if (arguments.empty()) throw InputError("expected a command; see 'lockstep --help'");
    if (command == nullptr) {
      throw InputError(fmt::format(
          "unknown command '{}'; the nearest is '{}'", arguments.front(),
          arguments.front() == "chat" ? "generate" : nearest(arguments.front(), command_names)));
    }
    return parse_options(command->command, {arguments.begin() + 1, arguments.end()}, processors);
  });
  world.together([&] {
    const auto launch = options.read<LaunchOptions>();
    if (launch.hang_timeout) watchdog.set_timeout(launch.hang_timeout.value());
    const bool shows_progress = launch.shows_progress.value_or(ProgressBar::has_terminal());
    if (shows_progress && world.rank() == 0) ProgressBar::turn_on();
    const bool wants_text = options.read<PrintOptions>().wants_text(is_terminal(STDOUT_FILENO));
    if (wants_text && world.rank() == 0) print_for_people();
  });
  world.require_same("the command", arguments.front());
  options.set_start(world.lowest(Index{options.start()}));
  command->run(world, options);
}

ExitCode run(const Arguments& command_line) {
  const Arguments arguments(command_line.begin() + 1, command_line.end());
  const bool is_repeat = LaunchTask::repeats_earlier_task(command_line);
  if (print_help_or_version(arguments, is_repeat)) return ExitCode::done;
  // A closed pipe or a file-size limit must not end a run without a word.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const CommandSpec* command = command_in(arguments);
  if (command != nullptr && command->command == Command::train) catch_stop_signals();
  hdf5::start();
  if (command != nullptr && command->run == nullptr) {
    return is_repeat ? ExitCode::done : run_alone(*command, arguments);
  }
  const MpiSession mpi;
  const Communicator world = mpi.world();
  Watchdog watchdog(world, {end_hung_job, end_job, wants_to_stop, request_stop});
  try {
    run_command(world, arguments, watchdog);
    return ExitCode::done;
  } catch (const AgreedError& error) {
    const std::string label = error.code() == ExitCode::stopped ? "" : "error: ";
    if (world.rank() == 0) say(label + error.what());
    return error.code();
  } catch (const std::exception& error) {
    say(fmt::format("error on rank {}: {}", world.rank(), error.what()));
    watchdog.let_launcher_go();
    MpiSession::abort(ExitCode::failed);
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    return static_cast<int>(lockstep::run({argv, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep: error: %s\n", error.what());
    return static_cast<int>(lockstep::ExitCode::failed);
  }
}
