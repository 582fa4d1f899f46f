#pragma once

#include "model/core/batch.hpp"
#include "model/core/random.hpp"
#include "tests/support/files.hpp"

namespace lockstep::test {

/// Seeded records of token ids with uneven lengths: "pairs", "labels", "scores", "answers",
/// "prompts", or "mixed" for answers and plain text in turn.
inline Path feedback_data(const Scratch& scratch, const std::string& kind, Index records = 11,
                          Index longest = 9) {
  std::string lines;
  for (Index number = 0; number < records; ++number) {
    const auto ids = [&](std::uint64_t part) {
      const RandomStream draws = RandomStream(number).branch(part);
      std::vector<Token> tokens(2 + draws.bits(0) % longest);
      for (std::size_t i = 0; i < tokens.size(); ++i)
        tokens[i] = static_cast<Token>(4 + draws.bits(i + 1) % 390);
      return tokens;
    };
    std::vector<Token> whole = ids(0);
    std::vector<Token> labels(whole.size(), no_target);
    for (std::vector<Token>* each : {&whole, &labels})
      std::ranges::copy(ids(1), std::back_inserter(*each));
    Json record{{"prompt_ids", ids(0)}};
    if (kind == "pairs") record.update({{"chosen_ids", ids(1)}, {"rejected_ids", ids(2)}});
    if (kind == "labels") record.update({{"completion_ids", ids(1)}, {"label", number % 3 > 0}});
    if (kind == "scores") record = {{"input_ids", whole}, {"score", number % 4 - 1.5}};
    if (kind == "answers" || kind == "mixed")
      record = {{"input_ids", whole},
                {"labels", kind == "mixed" && number % 2 > 0 ? whole : labels}};
    lines += record.dump() + "\n";
  }
  return scratch.write(kind + ".jsonl", lines);
}

/// A task after fine-tuning, with what it needs besides a model and data.
struct PostTrainingCase {
  const char* name;
  const char* data;
  Words options;
};

inline Words distilling() { return {"--task=distill", "--teacher", fixture("untied")}; }

/// About half of all short answers have such an id.
inline Words rewarding_some_ids() {
  return {"--task=grpo",        "--group-size=3", "--max-new-tokens=6",
          "--generate-batch=4", "--reward=regex", "--reward-pattern=[7a]"};
}

}  // namespace lockstep::test
