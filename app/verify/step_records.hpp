#pragma once

#include "app/job/job.hpp"
#include "app/job/stepper.hpp"

namespace lockstep {

/// What a step leaves to be compared. Its batches keep only their examples' numbers, on rank 0.
struct StepRecord : TakenStep {
  Index step = 0;
  std::uint64_t digest = 0;
  std::vector<std::int64_t> tensor_hashes = {};  ///< By TensorId; the same on every layout.
  std::string divergence = {};  ///< If there is one, the step was not taken and the records end.
};
using StepRecords = std::vector<StepRecord>;

/// Collective. Takes `count` steps as training does, each update beside the next step. Ranks that
/// are outside the `participants` only wait.
StepRecords take_steps(Job& job, const std::optional<Communicator>& participants,
                       const Progress& origin, Index count);

/// For two takes of a step's lines of samples.
bool differ_only_in_rewards(const std::string& samples, const std::string& others);
inline constexpr const char* about_other_rewards =
    "the sampled answers agree, but their rewards do not; a reward program must be a function of "
    "its input";

/// Of the first thing that differs in two takes of a step, in words.
std::optional<std::string> first_difference(const StepRecord& given, const StepRecord& plain,
                                            const Inputs& inputs);
std::vector<std::string> differing_tensors(const StepRecord& given, const StepRecord& plain,
                                           const Model& model);

}  // namespace lockstep
