#include "app/recipe/generation_recipe.hpp"

#include "io/text/text.hpp"
#include "model/core/errors.hpp"
#include "model/units/unit.hpp"

namespace lockstep {
namespace {

void require_one_source_of_prompts(const Options& options, bool chats) {
  if (chats && (options.on_command_line("prompt") || options.on_command_line("data")))
    throw InputError(
        "--chat reads its prompts from standard input, so leave out --prompt and --data");
  if (options.has("prompt") && options.on_command_line("data"))
    throw InputError("give either --prompt or --data, not both");
  if (!chats && !options.has("prompt") && !options.has("data"))
    throw InputError("expected --prompt TEXT or --data FILE, or --chat to read turns from a pipe");
}

void require_suitable_outputs(const Options& options, Command command, Task task, bool generates) {
  if (options.has("answers") && has_classifier_head(task))
    throw InputError("a classifier generates no answers; eval writes its classes to --predictions");
  if (options.has("answers") && (command != Command::eval || !generates)) {
    throw InputError(
        "--answers is for eval with --eval-generate true; train writes answers into --out, and "
        "generate prints them");
  }
  if (options.has("predictions") && (command != Command::eval || !has_classifier_head(task))) {
    throw InputError(
        "--predictions is for eval with --task classify or reward; a language model's answers go "
        "to --answers, with --eval-generate true");
  }
}

}  // namespace

void GenerationRecipe::declare_generation(OptionList& list) {
  using namespace value_types;
  constexpr Index most_tokens = Index{1} << 24;
  const bool continues = generates || samples_in_steps;
  list.start(Section::generation);
  list.add("eval-generate", generates, boolean(),
           "When evaluating, also answer the prompts and score the answers")
      .by_default("false")
      .omitted_at_default();
  list.add("prompt", typed_prompts, texts("TEXT..."), "Prompts to continue, in place of --data")
      .recorded_if(false);
  list.add("system", system, text("TEXT"), "A system turn before each prompt").recorded_if(false);
  list.add("chat", chats, on_switch(),
           "Answer each line of standard input in turn (on a terminal, with no "
           "--prompt or --data)")
      .recorded_if(chats);
  list.add("max-new-tokens", most_new_tokens, whole(1, most_tokens),
           "Longest answer, 256 for grpo; with its prompt it also ends at --seq-len")
      .by_default("128")
      .recorded_if(continues);
  list.add("temperature", sampling.temperature, real(Range::not_negative),
           "0 takes the most likely token (0; with --top-k, --top-p, grpo or minillm 1; else with "
           "--on-policy 0.9)")
      .recorded_if(continues);
  list.add("top-k", sampling.top_k, whole(0, most_tokens),
           "Draw among this many most likely tokens; 0 is all")
      .by_default("0")
      .recorded_if(continues)
      .omitted_at_default();
  list.add("top-p", sampling.top_p, real(Range::positive, 0, 1, "at most 1"),
           "Draw among the fewest tokens with this much probability")
      .by_default("1")
      .recorded_if(continues)
      .omitted_at_default();
  list.add("generate-batch", generation_batch, whole(1, Head::most_logit_rows),
           "Answers per pass through the model, 32 for a task that samples")
      .by_default("8")
      .recorded_if(continues);
}

void GenerationRecipe::settle_generation(const Options& options, Command command, Task task) {
  only_generates = command == Command::generate;
  generates = generates || only_generates;
  for (const std::string name : {"prompt", "system", "chat"}) {
    if (options.has(name) && !only_generates)
      throw InputError("--" + name + " is an option of generate");
  }
  if (only_generates) require_one_source_of_prompts(options, chats);
  if (chats) typed_prompts.clear();
  in_context("--system", [&] { require_utf8(system); });
  if (!system.empty() && options.has("data-rules") && options.text("data-rules") == "1")
    options.reject("data-rules", "2 beside --system, since 1 lets a template drop a system turn");
  require_suitable_outputs(options, command, task, generates);
  if (generates && command == Command::train && !options.has("eval-data") &&
      !options.has("eval-fraction")) {
    throw InputError("--eval-generate needs --eval-data or --eval-fraction");
  }
  if (generates && has_classifier_head(task))
    throw InputError(
        "a classifier generates no text; eval --predictions FILE writes what it predicts");
  if (!samples_in_steps && !options.has("temperature") &&
      (options.has("top-k") || options.has("top-p")))
    sampling.temperature = 1;
}

}  // namespace lockstep
