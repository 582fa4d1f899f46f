#include "app/commands.hpp"
#include "app/console.hpp"
#include "app/evaluation.hpp"

namespace lockstep {

void run_eval(const Communicator& world, const Options& options) {
  Job job(world, options, Command::eval);
  job.start();
  job.load_initial_weights();
  const nlohmann::ordered_json result = evaluate(job, job.inputs().data, {});
  world.together([&] {
    if (job.leads() && !print_line(result.dump())) throw Error("cannot write to standard output");
  });
}

}  // namespace lockstep
