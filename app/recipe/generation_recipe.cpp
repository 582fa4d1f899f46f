#include "app/recipe/generation_recipe.hpp"

#include <array>

#include "model/core/errors.hpp"
#include "model/unit.hpp"

namespace lockstep {

std::span<const OptionSpec> generation_options() {
  using enum Section;
  static constexpr auto options = std::to_array<OptionSpec>({
      {"eval-generate", "BOOL", generation,
       "When evaluating, also answer the prompts and score the answers (false)"},
      {"prompt", "TEXT...", generation, "For generate: prompts to continue, in place of --data"},
      {"answers", "FILE", generation, "For eval: where to write the answers, as JSON lines"},
      {"max-new-tokens", "N", generation,
       "Longest answer; with its prompt it also ends at --seq-len (128)"},
      {"temperature", "X", generation,
       "0 takes the most likely token (0; with --top-k or --top-p, 1)"},
      {"top-k", "N", generation, "Draw among this many most likely tokens; 0 is all (0)"},
      {"top-p", "X", generation, "Draw among the fewest tokens with this much probability (1)"},
      {"generate-batch", "N", generation, "Prompts per pass through the model (8)"},
  });
  return options;
}

void GenerationRecipe::read_generation(const Options& options, Command command) {
  only_generates = command == Command::generate;
  generates = options.flag("eval-generate", false) || only_generates;
  if (options.has("prompt")) {
    if (!only_generates) throw InputError("--prompt is an option of generate");
    if (options.on_command_line("data"))
      throw InputError("give either --prompt or --data, not both");
    typed_prompts = options.list("prompt");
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
  if (generates && options.text("task", "lm") != "lm")
    throw InputError("a classifier generates no text");

  most_new_tokens = options.integer("max-new-tokens", 1, Index{1} << 24, most_new_tokens);
  generation_batch = options.integer("generate-batch", 1, Head::most_logit_rows, generation_batch);
  sampling.top_k = options.integer("top-k", 0, Index{1} << 24, 0);
  sampling.top_p = options.real("top-p", Range::positive, 1);
  if (sampling.top_p > 1) options.reject("top-p", "at most 1");
  const bool draws = options.has("top-k") || options.has("top-p");
  sampling.temperature = options.real("temperature", Range::not_negative, draws ? 1 : 0);
}

void GenerationRecipe::write_generation(RecipeWriter& writer) const {
  if (!generates) return;
  writer.put("eval-generate", true);
  writer.put("max-new-tokens", most_new_tokens);
  writer.put("temperature", sampling.temperature);
  if (sampling.top_k > 0) writer.put("top-k", sampling.top_k);
  if (sampling.top_p < 1) writer.put("top-p", sampling.top_p);
  writer.put("generate-batch", generation_batch);
}

}  // namespace lockstep
