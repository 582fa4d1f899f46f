#include "parallel/engine/adamw_rule.hpp"

#include "model/kernels/host/optimizer.hpp"

namespace lockstep {
namespace {

class AdamWRule : public UpdateRule {
 public:
  AdamWRule(const AdamWSettings& settings, const MomentStorage& storage)
      : settings_(settings), storage_(storage) {}

  States states_of(const TensorSpec& tensor) const override {
    return storage_.states_of({"first_moment", "second_moment"}, tensor);
  }

  void update_on_device(const Compute& compute, const UpdateStep& step,
                        const UpdateSlice& slice) const override {
    compute.kernels.adamw(compute.space, update_of(step, slice));
  }

  std::uint64_t update_on_host(const UpdateStep& step, const UpdateSlice& slice,
                               std::uint64_t digest_seed) const override {
    return host::adamw_and_digest(update_of(step, slice), digest_seed);
  }

 private:
  AdamWUpdate update_of(const UpdateStep& step, const UpdateSlice& slice) const {
    return {{settings_, step.rate, step.number, step.gradient_factor, slice.tensor.decays},
            slice.count,
            slice.gradient,
            slice.master,
            storage_.moment(0, slice, step.number),
            storage_.moment(1, slice, step.number),
            slice.compute};
  }

  AdamWSettings settings_;
  MomentStorage storage_;
};

}  // namespace

Optimization adamw_optimization(const AdamWSettings& settings, const MomentStorage& storage) {
  return {std::make_shared<AdamWRule>(settings, storage), settings.clip_norm};
}

}  // namespace lockstep
