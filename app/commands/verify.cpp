#include <fmt/core.h>

#include "app/commands/commands.hpp"
#include "app/recipe/recorded_defaults.hpp"
#include "app/terminal/console.hpp"
#include "app/verify/replayed_run.hpp"
#include "app/verify/verdict.hpp"

namespace lockstep {

void run_verify(const Communicator& world, const Options& options) {
  const Index steps =
      world.make_together([&] { return options.integer("verify-steps", 1, 100'000, 3); });
  const std::string replayed = world.make_together([&] { return options.text("replay", ""); });
  world.require_same("--verify-steps", std::to_string(steps));
  world.require_same("--replay", replayed);
  Options completed = options;
  world.together([&] {
    if (replayed.empty()) return;
    const Json identity = read_json_object(run_folder_of(replayed) / "identity.json");
    inherit_values(completed, field_of(identity, "recipe"));
  });
  Job job(world, completed, Command::train);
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
