#include "tests/support/baseline.hpp"

#include "app/planning/layout.hpp"

namespace lockstep::test {
namespace {

/// Every number that a run reports, as bits, and on rank 0 every weight.
std::vector<std::uint64_t> bits_of_run(Session& session) {
  std::vector<std::uint64_t> bits;
  for (const Step& step : session.train()) {
    bits.insert(bits.end(), {bits_as<std::uint64_t>(step.loss),
                             bits_as<std::uint64_t>(step.gradient_norm), step.digest});
  }
  bits.push_back(bits_as<std::uint64_t>(session.mean_loss()));
  for (const auto& tensor : session.weights()) {
    for (const float weight : tensor.second) bits.push_back(bits_as<std::uint32_t>(weight));
  }
  return bits;
}

}  // namespace

Baseline::Baseline(const Path& model, const Words& options, const Kernels& kernels)
    : inputs_(read_inputs(model, options + Words{"--data", fixture("rows.jsonl"), "--lr=3e-3",
                                                 "--weight-decay=0.1"})),
      kernels_(&kernels) {
  Session session(alone(), inputs_, {.kernels = kernels_});
  bits_ = bits_of_run(session);
  if (world().rank() != 0) bits_.resize(3 * inputs_.recipe.steps + 1);
}

bool Baseline::matches(Session& session) const { return bits_of_run(session) == bits_; }

bool Baseline::matches(Setup setup) const {
  setup.kernels = kernels_;
  Session session(world(), inputs_, setup);
  return matches(session);
}

void Baseline::expect_match(const Placement& placement) const {
  EXPECT_TRUE(matches({placement})) << describe(placement);
}

std::string describe(const Placement& placement) { return as_typed(settings_of(placement)); }

Words distinct_models() {
  return Words{"tied", "untied"} + (native_back_end() != BackEnd::cpu ? Words{"aligned"} : Words{});
}

std::vector<Placement> shardings() {
  std::vector<Placement> all{{}};
  for (int size = 1; size <= world().size(); ++size) {
    for (int zero = 1; zero <= 3 && world().size() % size == 0; ++zero) all.push_back({zero, size});
  }
  return all;
}

std::vector<Homes> all_homes() {
  std::vector<Homes> all;
  for (const Tier optimizer : all_tiers) {
    for (const Tier weights : all_tiers) {
      for (const Tier activations : all_tiers) all.push_back({optimizer, weights, activations});
    }
  }
  return all;
}

}  // namespace lockstep::test
