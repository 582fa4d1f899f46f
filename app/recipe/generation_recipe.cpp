#include "app/recipe/generation_recipe.hpp"

#include "model/core/errors.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

void GenerationRecipe::declare_generation(OptionList& list) {
  using namespace value_types;
  constexpr Index most_tokens = Index{1} << 24;
  const bool continues = generates || samples_in_steps;
  list.start(Section::generation);
  list.add("eval-generate", generates, boolean(),
           "When evaluating, also answer the prompts and score the answers")
      .by_default("false")
      .omitted_at_default();
  list.add("prompt", typed_prompts, texts("TEXT..."),
           "For generate: prompts to continue, in place of --data")
      .recorded_if(false);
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
  if (options.has("prompt")) {
    if (!only_generates) throw InputError("--prompt is an option of generate");
    if (options.on_command_line("data"))
      throw InputError("give either --prompt or --data, not both");
  } else if (only_generates && !options.has("data")) {
    throw InputError("expected --prompt TEXT or --data FILE");
  }
  if (options.has("answers") && (command != Command::eval || !generates)) {
    throw InputError(
        "--answers is for eval with --eval-generate true; train writes answers into --out, and "
        "generate prints them");
  }
  if (generates && command == Command::train && !options.has("eval-data") &&
      !options.has("eval-fraction")) {
    throw InputError("--eval-generate needs --eval-data or --eval-fraction");
  }
  if (generates && has_classifier_head(task)) throw InputError("a classifier generates no text");
  if (!samples_in_steps && !options.has("temperature") &&
      (options.has("top-k") || options.has("top-p")))
    sampling.temperature = 1;
}

}  // namespace lockstep
