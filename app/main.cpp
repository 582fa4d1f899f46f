#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "app/commands/commands.hpp"
#include "app/commands/shared_output.hpp"
#include "app/job/launch.hpp"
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

struct CommandSpec {
  std::string_view name;
  Command command;
  const char* usage;
  const char* summary;
  /// One of these: on all ranks of a job, or in one process without MPI.
  void (*run)(const Communicator&, const Options&);
  void (*run_alone)(const Options&) = nullptr;
  /// Alone too, with an answer as its exit code.
  ExitCode (*judge_alone)(const Options&) = nullptr;
};

constexpr std::array commands{
    CommandSpec{"train", Command::train, "--model DIR --data FILE... --out DIR",
                "Train a model, and print a line of JSON for each step", run_train},
    CommandSpec{"eval", Command::eval, "--model DIR --data FILE...",
                "Print a model's loss on the data as one JSON object", run_eval},
    CommandSpec{"generate", Command::generate, "--model DIR --prompt TEXT... | --data FILE...",
                "Continue prompts, and print a line of JSON for each", run_generate},
    CommandSpec{"plan", Command::plan, "--model DIR [--ranks N]",
                "Print a layout that fits, with its memory, traffic and step time", nullptr,
                run_plan},
    CommandSpec{"prepare", Command::prepare, "--model DIR --data FILE... --out FILE",
                "Tokenise data once into a token file, or print rows with --show", run_prepare},
    CommandSpec{"verify", Command::verify, "--model DIR --data FILE... | --replay PATH",
                "Compare a few steps with those of the plainest layout, or of a run's log",
                run_verify},
    CommandSpec{"import", Command::import_config, "FILE... [--ranks N]",
                "Print a recipe translated from DeepSpeed's JSON or LLaMA-Factory's YAML", nullptr,
                run_import},
    CommandSpec{"inspect", Command::inspect, "PATH",
                "Check a checkpoint, or a run's, and describe it as one JSON object", nullptr,
                run_inspect},
    CommandSpec{"export", Command::export_model, "PATH --out DIR",
                "Write a checkpoint, or a run's model, as a Hugging Face folder", nullptr,
                run_export},
    CommandSpec{"diff", Command::diff, "A B",
                "Find the first step and the tensors in which two runs or checkpoints differ",
                nullptr, nullptr, run_diff},
    CommandSpec{"report", Command::report, "RUN... --out FILE",
                "Write one HTML page of the runs' curves, costs and differences", nullptr,
                run_report}};

const CommandSpec* find_command(const Arguments& arguments) {
  if (arguments.empty()) return nullptr;
  const auto* found = std::ranges::find(commands, arguments.front(), &CommandSpec::name);
  return found == commands.end() ? nullptr : found;
}

std::string help(const CommandSpec* command) {
  if (command != nullptr) {
    return fmt::format("Usage: lockstep {} {} [options]\n{}.\n\n{}", command->name, command->usage,
                       command->summary, Options::help(command->command));
  }
  std::string text =
      "Lockstep trains language models, with the same bits on every layout.\n\n"
      "Usage: [mpirun -n N | srun] lockstep COMMAND [options]\n\n";
  for (const CommandSpec& each : commands)
    text += fmt::format("  {:10}{}\n", each.name, each.summary);
  return text +
         "\n'lockstep COMMAND --help' lists the options; 'lockstep --version' names the build.";
}

std::string version() {
  return fmt::format("lockstep {}\n{}; {}; kernels: {}", LOCKSTEP_VERSION,
                     Device::runtime_version(), MpiSession::library_version(),
                     describe_tuned_kernels());
}

/// Answers --help and --version without starting MPI or Kokkos, which a login node may not allow.
bool print_help_or_version(const Arguments& arguments, bool is_repeat) {
  const auto has = [&](const char* flag) { return std::ranges::count(arguments, flag) > 0; };
  const bool wants_help = has("--help") || has("-h");
  if (!wants_help && !has("--version")) return false;
  if (!is_repeat) print_line(wants_help ? help(find_command(arguments)) : version());
  return true;
}

ExitCode run_alone(const CommandSpec& command, const Arguments& arguments) {
  try {
    const Options options(command.command, {arguments.begin() + 1, arguments.end()},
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
  const CommandSpec* command = find_command(arguments);
  const int processors = share_of_processors(world);
  const Options options = world.make_together([&] {
    if (arguments.empty()) throw InputError("expected a command; see 'lockstep --help'");
    if (command == nullptr) {
      std::array<std::string_view, commands.size()> names;
      std::ranges::transform(commands, names.begin(), &CommandSpec::name);
      throw InputError(fmt::format("unknown command '{}'; the nearest is '{}'", arguments.front(),
                                   nearest(arguments.front(), names)));
    }
    return Options(command->command, {arguments.begin() + 1, arguments.end()}, processors);
  });
  world.together([&] {
    watchdog.set_timeout(options.duration("hang-timeout").value_or(Watchdog::usual_timeout));
    const bool shows_progress = options.flag("progress", ProgressBar::has_terminal());
    if (shows_progress && world.rank() == 0) ProgressBar::turn_on();
  });
  world.require_same("the command", arguments.front());
  command->run(world, options);
}

ExitCode run(const Arguments& command_line) {
  const Arguments arguments(command_line.begin() + 1, command_line.end());
  const bool is_repeat = LaunchTask::repeats_earlier_task(command_line);
  if (print_help_or_version(arguments, is_repeat)) return ExitCode::done;
  // A closed pipe or a file-size limit must not end a run without a word.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const CommandSpec* command = find_command(arguments);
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
