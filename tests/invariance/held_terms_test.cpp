// How many terms share a pass over the integer sums follows the layout, and must change no bit.
#include "model/parts/weight_term.hpp"
#include "parallel/engine/term_passes.hpp"
#include "tests/support/baseline.hpp"

namespace lockstep::test {
namespace {

class TiersOfHeldTerms : public testing::Test {
 protected:
  void SetUp() override {
    if (native_back_end() == BackEnd::cpu) GTEST_SKIP() << "a CPU's products add their own terms";
  }

  /// By the elements of a term: how many terms each pass has added.
  using Passes = std::map<Index, std::vector<Index>>;
  static inline Passes passes;

  /// The tuned kernels, but for `add`, which also notes its passes.
  template <void (*add)(const ExecSpace&, const Terms&)>
  static const Kernels* counting() {
    static Kernels kernels = tuned_kernels();
    kernels.add_terms = [](const ExecSpace& space, const Terms& terms) {
      Index elements = 0;
      for (const Terms::Tensor& tensor : terms.tensors) elements += tensor.elements;
      passes[elements].push_back(std::ssize(terms.values));
      add(space, terms);
    };
    passes.clear();
    return &kernels;
  }
  static void add_all(const ExecSpace& space, const Terms& terms) {
    tuned_kernels().add_terms(space, terms);
  }
  static void add_the_first(const ExecSpace& space, const Terms& terms) {
    add_all(space, {{terms.values.front()}, terms.tensors});
  }

  /// One step of 14 micro-batches: the other rows have no target so early.
  static Words recipe() {
    return {"--init=random", "--global-batch=19", "--steps=1", "--seq-len=6", "--precision=bf16"};
  }
  Scratch scratch;
  // The head is the largest unit.
  Path model = scratch.copy_model(
      "aligned", {{"num_hidden_layers", 1}, {"intermediate_size", 96}, {"vocab_size", 1001}});
};

TEST_F(TiersOfHeldTerms, ShareAsManyPassesAsTheWaveAndTheMemoryAllow) {
  const Baseline baseline(model, recipe());
  const Workload work = workload_of(baseline.inputs());
  const Index head = work.model.tensors[work.model.head_table].elements();
  const Index head_bytes = HeldTerms::bytes_of(head);
  const auto passes_of = [&](Index wave, Index bytes) {
    const Placement placement{.wave = wave, .stress = Stress{1}, .held_term_bytes = bytes};
    Session session(alone(), baseline.inputs(), {placement, counting<add_all>()});
    if (world().rank() == 0) {
      EXPECT_TRUE(baseline.matches(session)) << wave << " " << bytes;
    } else {
      session.train();
    }
    EXPECT_EQ(session.engine().footprint(), Engine(work, placement, 1).footprint());
    const Index most = std::ranges::max(passes.at(head));
    EXPECT_EQ(TermPasses(work).held_bytes(placement) / head_bytes, most - 1);
    return passes;
  };
  const Index plenty = Index{1} << 30;
  // The head, and the block's four products.
  const Passes in_waves = passes_of(6, plenty);
  EXPECT_EQ(in_waves.size(), 5U);
  EXPECT_THAT(in_waves, testing::Each(testing::Pair(testing::_, ElementsAre(6, 6, 2))));
  EXPECT_THAT(passes_of(14, plenty).at(head), ElementsAre(14));
  EXPECT_EQ(passes_of(6, 0).at(head), std::vector<Index>(14, 1));

  const Passes short_of_memory = passes_of(6, 3 * head_bytes);
  EXPECT_THAT(short_of_memory.at(head), ElementsAre(3, 3, 3, 3, 2));
  EXPECT_THAT(short_of_memory.begin()->second, ElementsAre(6, 6, 2));
}

TEST_F(TiersOfHeldTerms, OfAdaptersAndOnEveryStage) {
  for (const Words& options : {Words{}, Words{"--lora-rank=3", "--lora-dropout=0.1"}}) {
    const Baseline baseline(model, recipe() + options);
    for (const int zero : {1, 3}) {
      const Homes homes{zero == 3 ? Tier::host : Tier::device};
      const Placement placement{
          zero, world().size(), 3, zero == 3 ? Recompute::full : Recompute::none, homes, Stress{2}};
      Session session(world(), baseline.inputs(), {placement, counting<add_all>()});
      EXPECT_TRUE(baseline.matches(session)) << describe(placement);
      EXPECT_FALSE(passes.empty());
      for (const auto& [elements, counts] : passes) EXPECT_EQ(counts.front(), 3) << elements;
    }
  }
}

TEST_F(TiersOfHeldTerms, ThatAreLostShow) {
  const Baseline baseline(model, recipe());
  for (const Index wave : {1, 2}) {
    Session session(world(), baseline.inputs(), {{.wave = wave}, counting<add_the_first>()});
    EXPECT_EQ(baseline.matches(session), wave == 1);
  }
}

}  // namespace
}  // namespace lockstep::test
