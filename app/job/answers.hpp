#pragma once

#include "app/job/job.hpp"

namespace lockstep {

/// Collective. Continues the job's prompts, and on rank 0 hands `write` a line of JSON for each, in
/// their order. Returns the mean `rouge_l` and `exact_match` over those with a reference.
nlohmann::ordered_json answer_prompts(Job& job,
                                      const std::function<void(const std::string&)>& write,
                                      const std::function<void()>& between_passes);

}  // namespace lockstep
