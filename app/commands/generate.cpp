#include "app/commands/commands.hpp"
#include "app/job/answers.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {

void run_generate(const Communicator& world, const Options& options) {
  Job job(world, options, Command::generate);
  job.start();
  job.load_initial_weights();
  const auto print = [](const std::string& line) {
    if (!print_line(line)) throw Error("cannot write to standard output");
  };
  Tally unreported;
  answer_prompts(
      job, print, [] {}, unreported);
}

}  // namespace lockstep
