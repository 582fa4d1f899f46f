#include <fmt/core.h>

#include "app/commands/commands.hpp"
#include "app/terminal/console.hpp"
#include "app/verify/verdict.hpp"

namespace lockstep {

void run_verify(const Communicator& world, const Options& options) {
  const auto [steps, replayed] = world.make_together([&] { return options.read<VerifyOptions>(); });
  world.require_same("--verify-steps", std::to_string(steps));
  world.require_same("--replay", replayed);
  Job job(world, options, Command::train);
  const Verdict verdict =
      replayed.empty() ? compare_with_plain_layout(job, steps) : replay(job, replayed, steps);
  world.together([&] {
    if (!job.leads()) return;
    nlohmann::ordered_json line{{"agree", verdict.agree}};
    line.update(verdict.fields);
    if (!print_line(line.dump())) throw Error("cannot write to standard output");
    if (!verdict.agree) throw Error(verdict.words);
    say(verdict.words);
  });
}

}  // namespace lockstep
