// The self-test passes honest kernels with room to spare, and names each kind of planted fault.
#include "app/job/self_test.hpp"

#include <gmock/gmock.h>

#include <set>

#include "model/core/device_link.hpp"
#include "model/core/gpus.hpp"
#include "parallel/self_test/checked_kernels.hpp"
#include "tests/support/families.hpp"
#include "tests/support/kernel_faults.hpp"

namespace lockstep::test {
namespace {

using self_test::Findings;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

/// A recipe that trains, evaluates and, if its model can, generates.
struct TestedRecipe {
  TestedRecipe(const std::string& family, const std::string& precision,
               BackEnd back_end = native_back_end(), const Words& options = {})
      : inputs(
            Family(family).inputs(options + Words{"--precision=" + precision, "--micro-batch=2"})),
        work(workload_of(inputs)),
        usage{{work.largest, work.largest}} {
    work.back_end = back_end;
    if (inputs.model.head_table < 0) return;
    GenerationSettings{.batch = 3, .max_length = 20}.widen(work);
    usage.generation = {3, 11, 20};
  }

  Findings test(const Kernels& kernels) const {
    const Placement placement{.wave = 3,
                              .recompute = Recompute::full,
                              .homes = {.optimizer = Tier::host},
                              .compact_weights = true};
    return self_test::test_kernels(space(), kernels, work, placement, usage);
  }

  Inputs inputs;
  Workload work;
  self_test::Usage usage;
};

TEST(SelfTest, PassesEveryFamily) {
  for (const std::string& family : Family::names()) {
    for (const std::string& precision : std::set<std::string>{narrow_precision(), "fp32", "fp16"}) {
      SCOPED_TRACE(testing::Message() << family << " in " << precision);
      const Findings findings = TestedRecipe(family, precision).test(tuned_kernels());
      EXPECT_GT(findings.shapes, 30);
      for (const char* kernel : {"matmul", "attention_backward", "norm", "adamw"}) {
        EXPECT_TRUE(findings.closest.contains(kernel)) << kernel;
      }
      // On the simulated GPU, the fused loss is its own twin.
      const bool may_fuse =
          Arithmetic(DType::bf16, native_back_end()).can_fuse({}) && precision == "bf16";
      const bool is_own_twin =
          tuned_kernels().matmul_cross_entropy == portable_kernels().matmul_cross_entropy;
      EXPECT_TRUE(findings.closest.contains("cross_entropy") ||
                  (may_fuse && (is_own_twin || findings.closest.contains("matmul_cross_entropy"))));
      expect_room_to_spare(findings);
    }
  }
}

/// Spoils the last element of one result of each call that has so many.
struct {
  const TestedRecipe* recipe = nullptr;
  std::size_t result = 0;
  std::string spoiled;  ///< The name of the last such result.
} tail_fault;

template <class Check, class... Parameters>
void with_wrong_tail(const ExecSpace& on, Parameters... given) {
  (portable_kernels().*Check::entry)(on, given...);
  const Workload& work = tail_fault.recipe->work;
  const self_test::Setting setting{work.arithmetic().needs,
                                   [&](const Fixed* /*sums*/) { return work.model.hidden; }};
  self_test::Trial trial("", setting);
  std::tuple<std::decay_t<Parameters>...> arguments(given...);
  std::apply([&](auto&... each) { Check::describe(trial, each...); }, arguments);
  std::size_t number = 0;
  for (const self_test::Argument* result : trial.arguments()) {
    if (!result->is_result() || number++ != tail_fault.result) continue;
    spoil_element(result->grid, result->grid.rows - 1, result->grid.columns - 1);
    tail_fault.spoiled = result->name;
  }
}

template <class Check, class... Parameters>
void plant_wrong_tail(void (*&entry)(const ExecSpace&, Parameters...)) {
  entry = with_wrong_tail<Check, Parameters...>;
}

TEST(SelfTest, NamesAWrongLastElementInEachResultOfEachKernel) {
  std::deque<TestedRecipe> recipes;
  recipes.emplace_back("qwen2", narrow_precision(), BackEnd::gpu);
  if (narrow_precision() == "bf16") {
    recipes.emplace_back("phi3", "bf16", BackEnd::hopper, Words{"--lora-rank=8"});
    recipes.emplace_back("mixtral", "bf16", BackEnd::hopper);
  }
  recipes.emplace_back("phi3small", "fp32", BackEnd::cpu);
  recipes.emplace_back("llama_tokens", "fp32", BackEnd::cpu);
  recipes.emplace_back("qwen2", "fp32", BackEnd::cpu,
                       Words{"--task=distill", "--teacher", fixture("untied")});
  for (const char* family : {"gpt_oss", "gemma4_moe", "qwen3_5"})
    recipes.emplace_back(family, "fp32", BackEnd::cpu);
  const auto plant_in = [&]<class Check>(const Check& check) {
    Kernels kernels = portable_kernels();
    plant_wrong_tail<Check>(kernels.*Check::entry);
    int caught = 0;
    for (const TestedRecipe& recipe : recipes) {
      for (tail_fault = {&recipe, 0, ""};; tail_fault = {&recipe, tail_fault.result + 1, ""}) {
        const std::string fault = fault_of([&] { recipe.test(kernels); });
        if (tail_fault.spoiled.empty()) {
          EXPECT_EQ(fault, "");
          break;
        }
        EXPECT_THAT(fault, AllOf(StartsWith(std::string("the kernel ") + check.name + " ("),
                                 ContainsRegex("[0-9]+ x [0-9]+ (fp|bf|int)"),
                                 HasSubstr("): " + tail_fault.spoiled)));
        ++caught;
      }
    }
    EXPECT_GT(caught, 0) << "no recipe here calls " << check.name;
  };
  std::apply([&](const auto&... checks) { (plant_in(checks), ...); }, self_test::checked_kernels);
}

TEST(SelfTest, NamesAnUpdateThatIsOffByOneBit) {
  const TestedRecipe usual("qwen2", narrow_precision());
  const TestedRecipe quantised("qwen2", narrow_precision(), native_back_end(),
                               {"--optimizer=muon", "--quantize=nf4", "--lora-rank=2"});
  const TestedRecipe* recipe = &usual;
  std::size_t planted = 0;
  const auto fault_with = [&](auto entry, auto kernel) {
    Kernels kernels = portable_kernels();
    kernels.*entry = kernel;
    ++planted;
    return fault_of([&] { recipe->test(kernels); });
  };
  EXPECT_THAT(
      fault_with(&Kernels::adamw,
                 [](const ExecSpace& on, const AdamWUpdate& slice) {
                   tuned_kernels().adamw(on, slice);
                   if (slice.count % block_size != 0)
                     flip_lowest_bit(slice.second_moment.as<float>() + slice.count - 1);
                 }),
      ContainsRegex("kernel adamw \\([0-9]+ weights in .*second_moment\\[[0-9]+\\] has the bits"));
  EXPECT_THAT(fault_with(&Kernels::block_squares,
                         [](const ExecSpace& on, const Fixed* sums, Index blocks, double* squares,
                            float* rounded) {
                           tuned_kernels().block_squares(on, sums, blocks, squares, rounded);
                           flip_lowest_bit(squares + blocks - 1);
                         }),
              StartsWith("the kernel block_squares ("));
  EXPECT_THAT(fault_with(&Kernels::round_totals,
                         [](const DeviceLink& link, const Rounding& rounding) {
                           tuned_kernels().round_totals(link, rounding);
                           flip_lowest_bit(rounding.values + 5);
                         }),
              AllOf(StartsWith("the kernel round_totals ("), HasSubstr("values[5]")));
  EXPECT_THAT(fault_with(&Kernels::block_hashes,
                         [](const ExecSpace& on, const float* values, Index count,
                            std::uint64_t seed, std::uint64_t* hashes) {
                           tuned_kernels().block_hashes(on, values, round_up(count, 8), seed,
                                                        hashes);
                         }),
              StartsWith("the kernel block_hashes ("));
  EXPECT_THAT(fault_with(&Kernels::round_weights,
                         [](const DeviceLink& link, const float* masters, Matrix out) {
                           tuned_kernels().round_weights(link, masters, out);
                           flip_lowest_bit(out.floats());
                         }),
              StartsWith("the kernel round_weights ("));
  recipe = &quantised;
  EXPECT_THAT(fault_with(&Kernels::muon_direction,
                         [](const ExecSpace& on, const DirectionUpdate& update) {
                           tuned_kernels().muon_direction(on, update);
                           flip_lowest_bit(update.momentum.as<float>());
                         }),
              AllOf(StartsWith("the kernel muon_direction ("), HasSubstr("momentum[0]")));
  EXPECT_THAT(fault_with(&Kernels::decode_nf4,
                         [](const ExecSpace& on, const Nf4Decoding& decoding) {
                           tuned_kernels().decode_nf4(on, decoding);
                           flip_lowest_bit(decoding.out.matrix.floats());
                         }),
              StartsWith("the kernel decode_nf4 ("));
  EXPECT_EQ(planted, std::tuple_size_v<decltype(self_test::update_kernels)>);
}

/// The job's own collectives, of which one goes wrong on the last rank.
class FaultyCollectives : public Collectives {
 public:
  FaultyCollectives(const Topology& topology, std::string faulty)
      : real_(native_collectives(topology)),
        faulty_(world().rank() == world().size() - 1 ? std::move(faulty) : "") {}

  void gather_shards(std::span<std::byte> group, Among among) override {
    real_->gather_shards(group, among);
    if (faulty_ == "gather") flip_lowest_bit(group.data());
  }
  void sum_into_shard(std::span<Fixed> group, Among among) override {
    real_->sum_into_shard(group, among);
    if (faulty_ == "reduce-scatter") flip_lowest_bit(&group.back());
  }
  void sum_replicas(std::span<Fixed> shard) override {
    real_->sum_replicas(shard);
    if (faulty_ != "all-reduce") return;
    // As if it had gone through a double.
    change_on_device<Fixed>(&shard.back(),
                            [](Fixed sum) { return static_cast<Fixed>(static_cast<double>(sum)); });
  }

  void exchange(std::span<const Parcel> sent, std::span<const Parcel> received,
                Between between) override {
    real_->exchange(sent, received, between);
    if (faulty_ == "exchange") flip_lowest_bit(&received.back().bytes.back());
  }

 private:
  std::unique_ptr<Collectives> real_;
  std::string faulty_;
};

TEST(FourRanksSelfTest, AllEndWithOneMessageIfACollectiveFailsOnOne) {
  ASSERT_EQ(world().size(), 4);
  const TestedRecipe recipe("qwen2", "fp32");
  const Topology topology = Topology::create(world(), 2, 2);
  Waits waits;
  const auto outcome = [&](const std::string& faulty) -> std::string {
    FaultyCollectives collectives(topology, faulty);
    try {
      return pass_self_test({space(), portable_kernels(), topology, collectives, waits},
                            recipe.work, {}, recipe.inputs, {});
    } catch (const AgreedError& error) {
      EXPECT_EQ(error.code(), ExitCode::failed);
      return error.what();
    }
  };
  EXPECT_THAT(outcome("none"), HasSubstr("and the collectives passed"));
  for (const std::string faulty : {"gather", "reduce-scatter", "all-reduce", "exchange"}) {
    EXPECT_THAT(outcome(faulty), AllOf(HasSubstr("the self-test failed in the " + faulty),
                                       HasSubstr("int64 over 2 ranks"), HasSubstr("rank 3: host")));
  }
}

}  // namespace
}  // namespace lockstep::test
