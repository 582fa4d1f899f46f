#pragma once

#include "app/inputs/inputs.hpp"
#include "parallel/engine/engine.hpp"

namespace lockstep {

/// A step whose loss or gradient is not finite. It has changed nothing.
class Divergence : public AgreedError {
 public:
  Divergence(const std::string& message, bool given_weights_are_sound)
      : AgreedError(message, ExitCode::diverged), weights_are_sound(given_weights_are_sound) {}

  bool weights_are_sound;
};

/// Collective. Repeats the step's micro-batches one at a time, and then the rows of the first bad
/// one if they have a loss by themselves, to say where the `symptom` starts.
Divergence diagnose(const Communicator& world, Engine& engine, const Dataset& data,
                    std::span<const MicroBatch> step, double loss_scale, const std::string& symptom,
                    bool rows_stand_alone);

/// Such as "micro-batch 2 of 4 (a.jsonl line 7, a.jsonl line 1)".
std::string describe_micro_batch(const Dataset& data, std::span<const MicroBatch> step,
                                 Index number);

}  // namespace lockstep
