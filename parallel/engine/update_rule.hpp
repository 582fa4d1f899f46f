#pragma once

#include <memory>

#include "model/core/state_names.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/units/unit.hpp"

namespace lockstep {

/// What all elements of a tensor share in one update.
struct UpdateStep {
  double rate = 0;
  Index number = 0;           ///< Counts the updates from 1.
  float gradient_factor = 1;  ///< A rule multiplies by it first. It clips the gradient.
};

/// A run of one tensor's elements that starts on a block boundary.
template <class Gradient>
struct UpdateSlice {
  const TensorSpec& tensor;
  Index count = 0;
  Gradient* gradient = nullptr;
  float* master = nullptr;
  std::vector<float*> states;  ///< In the order of the rule's `state_names`.
  Matrix compute;  ///< One row that receives the rounded weights; empty if the master serves.
};

/// How a gradient changes weights, and the states that this keeps for each weight. The `Optimizer`
/// decides where and in which slices a rule runs, so neither may change a bit of the result.
class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  /// Checkpoints store the states under these names. Each starts as zeros.
  virtual StateNames state_names() const = 0;

  /// In device memory. It leaves the gradient as zeros, ready for the next step.
  virtual void update_on_device(const Compute& compute, const UpdateStep& step,
                                const UpdateSlice<Fixed>& slice) const = 0;
  /// In host memory, on many threads at once. Returns the `host::digest` of the new master weights,
  /// which is cheapest while they are in cache.
  virtual std::uint64_t update_on_host(const UpdateStep& step,
                                       const UpdateSlice<const float>& slice,
                                       std::uint64_t digest_seed) const = 0;
};

/// What an engine needs in order to train.
struct Optimization {
  std::shared_ptr<const UpdateRule> rule;
  double clip_norm = 0;  ///< The limit on the norm of the whole gradient; 0 is off.

  bool clips() const { return clip_norm > 0; }
  /// The master weights, and then the rule's.
  StateNames states() const {
    StateNames names = rule->state_names();
    names.emplace(names.begin(), master_state);
    return names;
  }
  /// Of all states of one parameter.
  Index state_bytes() const { return std::ssize(states()) * Index{sizeof(float)}; }
};

}  // namespace lockstep
