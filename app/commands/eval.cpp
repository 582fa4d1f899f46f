#include "app/commands/commands.hpp"
#include "app/job/evaluation.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {

void run_eval(const Communicator& world, const Options& options) {
  Job job(world, options, Command::eval);
  const Path answers = world.make_together([&] { return options.read<EvalOptions>().answers; });
  world.together([&] {
    if (!job.leads() || answers.empty()) return;
    std::error_code unreadable;
    if (is_present(answers) || !is_directory(absolute(answers).parent_path(), unreadable)) {
      options.reject("answers", "a new file in a folder that exists");
    }
  });
  job.start();
  job.load_initial_weights();
  const nlohmann::ordered_json result = evaluate(job, job.inputs().data, {.answers = answers});
  world.together([&] {
    if (job.leads() && !print_line(result.dump())) throw Error("cannot write to standard output");
  });
}

}  // namespace lockstep
