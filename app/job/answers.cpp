#include "app/job/answers.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/terminal/console.hpp"
#include "io/text/text_scores.hpp"

namespace lockstep {
namespace {

/// Without a tokenizer, ids are scored as if they were words.
std::string text_of_answer(const PromptSet& prompt_set, const std::vector<Token>& ids) {
  return prompt_set.encoder ? prompt_set.encoder->decode(ids, true)
                            : fmt::format("{}", fmt::join(ids, " "));
}

std::optional<std::string> reference_answer(const PromptSet& prompt_set, const Prompt& prompt) {
  if (prompt.reference_ids.empty()) return prompt.reference;
  std::vector<Token> ids = prompt.reference_ids;
  ids.erase(std::ranges::find_first_of(ids, prompt_set.settings.end_tokens), ids.end());
  return text_of_answer(prompt_set, ids);
}

}  // namespace

nlohmann::ordered_json answer_line(const PromptSet& prompt_set, const Prompt& prompt,
                                   const Continuation& continuation) {
  const std::string answer = text_of_answer(prompt_set, continuation.tokens);
  nlohmann::ordered_json line;
  if (prompt_set.encoder) line = {{"prompt", prompt.text}, {"answer", answer}};
  line["answer_ids"] = continuation.tokens;
  line["complete"] = continuation.is_complete;
  if (const std::optional<std::string> reference = reference_answer(prompt_set, prompt)) {
    line.update({{"reference", *reference},
                 {"rouge_l", rouge_l(*reference, answer)},
                 {"exact_match", matches_exactly(*reference, answer)}});
  }
  return line;
}

void mention_cut(const nlohmann::ordered_json& line, const Recipe& recipe) {
  if (line.at("complete") == true) return;
  say(std::ssize(line.at("answer_ids")) == recipe.most_new_tokens
          ? fmt::format("that answer is cut off by --max-new-tokens {}", recipe.most_new_tokens)
          : fmt::format("that answer is cut off by --seq-len {}", recipe.seq_len));
}

void answer_prompts(Job& job, const std::function<void(const nlohmann::ordered_json&)>& write,
                    const std::function<void()>& between_passes, Tally& tally) {
  const PromptSet& prompt_set = job.inputs().prompt_set.value();
  const Generator generator(job.world(), job.engine(), job.inputs().model, prompt_set.settings);
  const Index count = std::ssize(prompt_set.prompts);
  for (Index first = 0; first < count; first += generator.prompts_per_round()) {
    const auto round = std::span(prompt_set.prompts)
                           .subspan(first, std::min(generator.prompts_per_round(), count - first));
    std::vector<std::vector<Token>> ids(round.size());
    std::ranges::transform(round, ids.begin(), &Prompt::ids);
    const std::vector<Continuation> answers = generator.run_round(ids, first, between_passes);
    job.world().together([&] {
      for (std::size_t i = 0; job.leads() && i < round.size(); ++i) {
        const nlohmann::ordered_json line = answer_line(prompt_set, round[i], answers[i]);
        write(line);
        if (!line.contains("reference")) continue;
        tally.add("rouge_l", line.at("rouge_l"));
        tally.add("exact_match", line.at("exact_match") == true ? 1 : 0);
      }
    });
  }
  for (const std::string_view name : answer_metrics) {
    if (!tally.has(name)) tally.add(name, 0);
  }
}

}  // namespace lockstep
