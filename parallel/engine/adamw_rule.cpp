#include "parallel/engine/adamw_rule.hpp"

#include "model/kernels/host/optimizer.hpp"

namespace lockstep {
namespace {

class AdamWRule : public UpdateRule {
 public:
  explicit AdamWRule(const AdamWSettings& settings) : settings_(settings) {}

  StateNames state_names() const override { return {"first_moment", "second_moment"}; }

  void update_on_device(const Compute& compute, const UpdateStep& step,
                        const UpdateSlice<Fixed>& slice) const override {
    compute.kernels.adamw(compute.space, scalars(step, slice.tensor),
                          operands<OptimizerSlice>(slice));
  }

  std::uint64_t update_on_host(const UpdateStep& step, const UpdateSlice<const float>& slice,
                               std::uint64_t digest_seed) const override {
    return host::adamw_and_digest(scalars(step, slice.tensor), operands<host::Slice>(slice),
                                  digest_seed);
  }

 private:
  AdamWStep scalars(const UpdateStep& step, const TensorSpec& tensor) const {
    return {settings_, step.rate, step.number, step.gradient_factor, tensor.decays};
  }

  template <class Operands, class Gradient>
  static Operands operands(const UpdateSlice<Gradient>& slice) {
    return {slice.count,     slice.gradient,  slice.master,
            slice.states[0], slice.states[1], slice.compute};
  }

  AdamWSettings settings_;
};

}  // namespace

Optimization adamw_optimization(const AdamWSettings& settings) {
  return {std::make_shared<AdamWRule>(settings), settings.clip_norm};
}

}  // namespace lockstep
