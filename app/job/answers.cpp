#include "app/job/answers.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "io/text/text_scores.hpp"

namespace lockstep {
namespace {

class AnswerScorer {
 public:
  AnswerScorer(const PromptSet& prompt_set, Tally& tally)
      : prompt_set_(prompt_set), tally_(tally) {}

  nlohmann::ordered_json add(const Prompt& prompt, const Continuation& continuation) {
    const std::string answer = text_of(continuation.tokens);
    nlohmann::ordered_json line;
    if (prompt_set_.encoder) line = {{"prompt", prompt.text}, {"answer", answer}};
    line["answer_ids"] = continuation.tokens;
    line["complete"] = continuation.is_complete;
    if (const std::optional<std::string> reference = reference_of(prompt)) {
      const double overlap = rouge_l(*reference, answer);
      const bool matches = matches_exactly(*reference, answer);
      line.update({{"reference", *reference}, {"rouge_l", overlap}, {"exact_match", matches}});
      tally_.add("rouge_l", overlap);
      tally_.add("exact_match", matches ? 1 : 0);
    }
    return line;
  }

 private:
  /// Without a tokenizer, ids are scored as if they were words.
  std::string text_of(const std::vector<Token>& ids) const {
    return prompt_set_.encoder ? prompt_set_.encoder->decode(ids, true)
                               : fmt::format("{}", fmt::join(ids, " "));
  }

  std::optional<std::string> reference_of(const Prompt& prompt) const {
    if (prompt.reference_ids.empty()) return prompt.reference;
    std::vector<Token> ids = prompt.reference_ids;
    ids.erase(std::ranges::find_first_of(ids, prompt_set_.settings.end_tokens), ids.end());
    return text_of(ids);
  }

  const PromptSet& prompt_set_;
  Tally& tally_;
};

}  // namespace

void answer_prompts(Job& job, const std::function<void(const std::string&)>& write,
                    const std::function<void()>& between_passes, Tally& tally) {
  const PromptSet& prompt_set = job.inputs().prompt_set.value();
  const Generator generator(job.world(), job.engine(), job.inputs().model, prompt_set.settings);
  const Index count = std::ssize(prompt_set.prompts);
  AnswerScorer scorer(prompt_set, tally);
  for (Index first = 0; first < count; first += generator.prompts_per_round()) {
    const auto round = std::span(prompt_set.prompts)
                           .subspan(first, std::min(generator.prompts_per_round(), count - first));
    std::vector<std::vector<Token>> ids(round.size());
    std::ranges::transform(round, ids.begin(), &Prompt::ids);
    const std::vector<Continuation> answers = generator.run_round(ids, first, between_passes);
    job.world().together([&] {
      for (std::size_t i = 0; job.leads() && i < round.size(); ++i)
        write(scorer.add(round[i], answers[i]).dump());
    });
  }
  for (const std::string_view name : answer_metrics) {
    if (!tally.has(name)) tally.add(name, 0);
  }
}

}  // namespace lockstep
