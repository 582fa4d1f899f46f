#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// Of answers that have a reference.
inline constexpr std::array<std::string_view, 2> answer_metrics{"rouge_l", "exact_match"};

/// Collective. Continues the job's prompts. On rank 0 it hands `write` a line of JSON for each, in
/// their order, and adds the `answer_metrics` to the `tally`.
void answer_prompts(Job& job, const std::function<void(const std::string&)>& write,
                    const std::function<void()>& between_passes, Tally& tally);

}  // namespace lockstep
