#include "app/recipe/generation_recipe.hpp"

#include "model/core/errors.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

void GenerationRecipe::declare_generation(OptionList& list) {
  using namespace value_types;
  constexpr Index most_tokens = Index{1} << 24;
  list.start(Section::generation);
  list.add("eval-generate", generates, boolean(),
           "When evaluating, also answer the prompts and score the answers")
      .by_default("false")
      .omitted_at_default();
  list.add("prompt", typed_prompts, texts("TEXT..."),
           "For generate: prompts to continue, in place of --data")
      .recorded_if(false);
  list.add("max-new-tokens", most_new_tokens, whole(1, most_tokens),
           "Longest answer; with its prompt it also ends at --seq-len")
      .by_default("128")
      .recorded_if(generates);
  list.add("temperature", sampling.temperature, real(Range::not_negative),
           "0 takes the most likely token (0; with --top-k or --top-p, 1)")
      .recorded_if(generates);
  list.add("top-k", sampling.top_k, whole(0, most_tokens),
           "Draw among this many most likely tokens; 0 is all")
      .by_default("0")
      .recorded_if(generates)
      .omitted_at_default();
  list.add("top-p", sampling.top_p, real(Range::positive, 0, 1, "at most 1"),
           "Draw among the fewest tokens with this much probability")
      .by_default("1")
      .recorded_if(generates)
      .omitted_at_default();
  list.add("generate-batch", generation_batch, whole(1, Head::most_logit_rows),
           "Prompts per pass through the model")
      .by_default("8")
      .recorded_if(generates);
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
  if (generates && task != Task::language_model) throw InputError("a classifier generates no text");
  if (!options.has("temperature") && (options.has("top-k") || options.has("top-p")))
    sampling.temperature = 1;
}

}  // namespace lockstep
