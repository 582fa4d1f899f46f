#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// Of answers that have a reference.
inline constexpr std::array<std::string_view, 2> answer_metrics{"rouge_l", "exact_match"};

/// On rank 0. It has the `answer_metrics` if the prompt has a reference.
nlohmann::ordered_json answer_line(const PromptSet& prompt_set, const Prompt& prompt,
                                   const Continuation& continuation);
/// Tells people which limit has ended that line's answer, if one has.
void mention_cut(const nlohmann::ordered_json& line, const Recipe& recipe);

/// Collective. Continues the job's prompts. On rank 0 it hands `write` a line of JSON for each, in
/// their order, and adds the `answer_metrics` to the `tally`.
void answer_prompts(Job& job, const std::function<void(const nlohmann::ordered_json&)>& write,
                    const std::function<void()>& between_passes, Tally& tally);

}  // namespace lockstep
