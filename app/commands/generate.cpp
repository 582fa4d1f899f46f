#include <unistd.h>

#include "app/commands/commands.hpp"
#include "app/commands/named_checkpoints.hpp"
#include "app/job/answers.hpp"
#include "app/job/conversation.hpp"
#include "app/terminal/answer_text.hpp"
#include "app/terminal/console.hpp"

namespace lockstep {
namespace {

/// One answer needs no prompt above it.
std::string answer_for_people(const nlohmann::ordered_json& line, bool is_alone) {
  if (!line.contains("answer")) return line.at("answer_ids").dump();
  std::string answer = printable_lines(line.at("answer").get<std::string>());
  if (is_alone) return answer;
  return "> " + printable_lines(line.at("prompt").get<std::string>()) + "\n" + answer + "\n";
}

}  // namespace

void run_generate(const Communicator& world, const Options& typed) {
  Options options = with_open_checkpoints(world, typed);
  const bool lacks_prompts = !options.has("prompt") && !options.has("data") && !options.has("chat");
  if (world.any(world.rank() == 0 && lacks_prompts && is_terminal(STDIN_FILENO)))
    options.assume("chat", {{"true"}, "--chat"});
  Job job(world, options, Command::generate);
  remove_files_of_checkpoints(options);
  job.start();
  job.load_initial_weights();
  const Recipe& recipe = job.inputs().recipe;
  if (recipe.chats) return converse(job);

  const auto print = [&](const nlohmann::ordered_json& line) {
    const bool is_alone = recipe.typed_prompts.size() == 1;
    if (!print_line(prints_for_people() ? answer_for_people(line, is_alone) : line.dump()))
      throw Error("cannot write to standard output");
    if (prints_for_people()) mention_cut(line, recipe);
  };
  Tally unreported;
  answer_prompts(
      job, print, [] {}, unreported);
}

}  // namespace lockstep
