#pragma once

#include <memory>
#include <optional>

#include "model/core/tensor_spec.hpp"
#include "model/units/unit.hpp"
#include "parallel/engine/moment_storage.hpp"

namespace lockstep {

/// What all elements of a tensor share in one update.
struct UpdateStep {
  double rate = 0;
  Index number = 0;           ///< Counts the updates from 1.
  float gradient_factor = 1;  ///< A rule multiplies by it first. It clips the gradient.
};

/// A run of one tensor's elements that starts on a block boundary.
struct UpdateSlice {
  const TensorSpec& tensor;
  Index first = 0;
  Index count = 0;
  Totals gradient;
  float* master = nullptr;
  std::vector<std::byte*> states;  ///< In the order of the rule's `states_of`.
  Matrix compute;  ///< One row that receives the rounded weights; empty if the master serves.
};

/// How a gradient changes each weight by itself, and the states that this keeps. The `Optimizer`
/// decides where and in which slices a rule runs, so neither may change a bit of the result.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// Each starts as zeros.
  virtual States states_of(const TensorSpec& tensor) const = 0;

  /// In device memory.
  virtual void update_on_device(const Compute& compute, const UpdateStep& step,
                                const UpdateSlice& slice) const = 0;
  /// In host memory, on many threads at once. Returns the `host::digest` of the new master weights,
  /// which is cheapest while they are in cache.
  virtual std::uint64_t update_on_host(const UpdateStep& step, const UpdateSlice& slice,
                                       std::uint64_t digest_seed) const = 0;
};

/// With the meanings of `torch.optim.Muon`.
struct MuonSettings {
  double momentum = 0.95;
  /// Scales a matrix's update to the usual size of AdamW's, or else by its shape's ratio alone.
  bool matches_adamw = true;
  double rate_factor = 1;  ///< Of the rate that the other tensors have.
  double weight_decay = 0;
  MomentStorage storage = {};
};

inline DirectionUpdate direction_update(const MuonSettings& settings, const UpdateStep& step,
                                        const UpdateSlice& slice, std::uint16_t* direction) {
  return {step.gradient_factor, static_cast<float>(1 - settings.momentum),      slice.count,
          slice.gradient,       settings.storage.moment(0, slice, step.number), direction};
}

/// What an engine needs in order to train.
struct Optimization {
  std::shared_ptr<const UpdateRule> rule;
  double clip_norm = 0;  ///< The limit on the norm of the whole gradient; 0 is off.
  /// It takes the matrices of layers from the `rule`.
  std::optional<MuonSettings> muon = {};

  bool clips() const { return clip_norm > 0; }
  bool uses_muon(const TensorSpec& tensor) const { return muon && tensor.role != Role::none; }
  /// The master weights, and then the update's. The tensors of a group must have the same.
  States states_of(const TensorSpec& tensor) const {
    States states = uses_muon(tensor) ? muon.value().storage.states_of({"momentum"}, tensor)
                                      : rule->states_of(tensor);
    states.insert(states.begin(), {std::string(master_state)});
    return states;
  }
  Index state_bytes(const TensorSpec& tensor) const {
    Index bytes = 0;
    for (const State& state : states_of(tensor)) bytes += state.bytes_of(tensor.elements());
    return bytes;
  }
};

}  // namespace lockstep
