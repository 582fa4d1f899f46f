// The self-test passes honest kernels with room to spare, and names each kind of planted fault.
#include "app/job/self_test.hpp"

#include <gmock/gmock.h>

#include <set>

#include "model/core/device_link.hpp"
#include "model/core/gpus.hpp"
#include "parallel/self_test/checked_kernels.hpp"
#include "parallel/self_test/interception.hpp"
#include "tests/support/families.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

using self_test::Findings;
using self_test::Grid;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

std::string narrow_precision() {
  const bool lacks_bf16 = built_architecture().value_or(INT_MAX) < first_bf16_architecture;
  return lacks_bf16 ? "fp16" : "bf16";
}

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

std::string fault_of(const std::function<void()>& test) {
  try {
    test();
  } catch (const self_test::Fault& fault) {
    return fault.what();
  }
  return "";
}

void expect_room_to_spare(const Findings& findings) {
  for (const auto& [kernel, share] : findings.closest) EXPECT_LT(share, 0.4) << kernel;
}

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

template <class T>
void change_on_device(void* address, const std::function<T(T)>& change) {
  const std::array changed{change(downloaded(static_cast<const T*>(address), 1).front())};
  upload(space(), changed, static_cast<T*>(address));
}

void flip_lowest_bit(void* address) {
  change_on_device<char>(address, [](char byte) { return static_cast<char>(byte ^ 1); });
}

/// By far more than rounding could.
void spoil_element(const Grid& grid, Index row, Index column) {
  using self_test::Element;
  void* address = grid.address(row, column);
  const auto spoiled = [](float value) { return std::abs(value) < 1 ? value + 2 : -value; };
  if (grid.element == Element::int64) {
    change_on_device<Fixed>(address, [](Fixed sum) { return sum + to_fixed(0.25F); });
  } else if (grid.element == Element::int32) {
    flip_lowest_bit(address);
  } else if (grid.element == Element::fp32) {
    change_on_device<float>(address, spoiled);
  } else {
    change_on_device<std::uint16_t>(address, [&](std::uint16_t bits) {
      return grid.element == Element::bf16 ? to_bf16(spoiled(from_bf16(bits)))
                                           : to_fp16(spoiled(from_fp16(bits)));
    });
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

/// Single calls, in shapes that the tiny models lack.
class SelfTestOfOneCall : public testing::Test {
 protected:
  using Product = decltype(Kernels::matmul);

  static Findings examine(const Kernels& kernels,
                          const std::function<void(const Kernels&, Carver&)>& call) {
    constexpr Index bytes = Index{64} << 20;
    const Buffer buffer = Buffer::on_device("test", bytes);
    self_test::Examiner examiner(space(), kernels, {needs_of(native_back_end()), {}},
                                 {buffer.data(), bytes});
    Carver memory(buffer.data(), bytes);
    call(self_test::Interception(examiner).kernels(), memory);
    return examiner.findings();
  }

  static Findings multiply(Product product, DType dtype, DType of_out, Index rows, Index depth) {
    Kernels kernels = tuned_kernels();
    kernels.matmul = product;
    return examine(kernels, [&](const Kernels& tried, Carver& memory) {
      const Matrix a = memory.matrix(dtype, rows, depth);
      const Matrix b = memory.matrix(dtype, rows, depth);
      tried.matmul(space(), plain(a), transposed(b), {},
                   memory.matrix(of_out, rows, rows + 8).column_range(0, rows));
    });
  }

  /// Its result has 1,000 rows and columns.
  std::string fault_in_wide(Product product) const {
    return fault_of([&] { multiply(product, narrow, narrow, 1000, 8); });
  }

  Findings attend(const Kernels& kernels, int window) const {
    return examine(kernels, [&](const Kernels& tried, Carver& memory) {
      const std::vector<std::int32_t> starts{0, 3, 603};
      const Index tokens = starts.back();
      const AttentionShape shape{2, 1, 16};
      const AttentionMask mask{.window = window};
      const KernelNeeds& needs = needs_of(native_back_end());
      const auto heads = [&](Index count) { return memory.matrix(narrow, tokens, count * 16); };
      Operands make;
      const Attention attention{
          heads(2),
          heads(1),
          heads(1),
          heads(2),
          memory.matrix(DType::fp32, 2, tokens),
          16,
          2,
          make.array(starts),
          600,
          memory.region(needs.attention_workspace_bytes(narrow, {2, tokens, 600}, shape, mask)),
          mask,
          {},
          starts.data()};
      tried.attention(space(), attention);
      tried.attention_backward(space(), attention,
                               {heads(2), heads(2), heads(1), heads(1),
                                needs.carve_attention_scratch(memory, tokens, shape)});
    });
  }

  /// With heads of the size that a GPU gives to tensor cores.
  Findings recur(const Kernels& kernels, Index key_heads = 1) const {
    return examine(kernels, [&](const Kernels& tried, Carver& memory) {
      const std::vector<std::int32_t> starts{0, 300, 303};
      const Index tokens = starts.back();
      const DeltaShape shape{key_heads, 2 * key_heads, 128, 128};
      const Index heads = shape.value_heads;
      const Index states = heads * shape.state_size();
      const auto of = [&](Index columns) { return memory.matrix(narrow, tokens, columns); };
      const auto wide = [&](Index rows, Index columns) {
        return memory.matrix(DType::fp32, rows, columns);
      };
      Operands make;
      DeltaRule rule{shape,
                     of(shape.key_width()),
                     of(shape.key_width()),
                     of(shape.value_width()),
                     of(heads),
                     of(heads),
                     wide(1, heads),
                     wide(1, heads),
                     {2, make.array(starts)},
                     of(shape.value_width()),
                     wide(tokens / DeltaRule::chunk, states),
                     {},
                     wide(tokens, shape.scratch_columns())};
      tried.delta_rule(space(), rule);
      tried.delta_rule_backward(
          space(), rule,
          {of(shape.value_width()), of(shape.key_width()), of(shape.key_width()),
           of(shape.value_width()), of(heads), of(heads), wide(tokens, heads), wide(tokens, heads),
           rule.scratch});
      rule.chunk_states = {};
      rule.carried = {wide(2, states), make.array<std::int32_t>({1, 0})};
      tried.delta_rule(space(), rule);
    });
  }

  const DType narrow = narrow_precision() == "bf16" ? DType::bf16 : DType::fp16;
  /// The vocabulary of Qwen2.5, over which the head's input gradient is summed.
  static constexpr Index deepest = 152'064;
};

TEST_F(SelfTestOfOneCall, PassesTheDeepestProductButNotWithoutItsLastTerm) {
  const Product short_by_one = [](const ExecSpace& on, Operand a, Operand b, Matrix addend,
                                  Matrix out) {
    --a.matrix.columns;
    --b.matrix.columns;
    tuned_kernels().matmul(on, a, b, addend, out);
  };
  for (const auto& types : {std::pair(DType::fp32, DType::fp32), {narrow, narrow}}) {
    expect_room_to_spare(multiply(tuned_kernels().matmul, types.first, types.second, 8, deepest));
  }
  for (const DType dtype : {DType::fp32, narrow}) {
    EXPECT_THAT(fault_of([&] { multiply(short_by_one, dtype, DType::fp32, 8, deepest); }),
                HasSubstr("but the portable kernel has"));
  }
  EXPECT_THAT(fault_of([&] { multiply(short_by_one, narrow, narrow, 8, 18'944); }),
              HasSubstr("but the portable kernel has"));
}

TEST_F(SelfTestOfOneCall, NamesFactorsThatAreRoundedToTf32) {
  const Product in_tf32 = [](const ExecSpace& on, Operand a, Operand b, Matrix addend, Matrix out) {
    Operands make;
    for (Matrix* factor : {&a.matrix, &b.matrix}) {
      auto words = downloaded(static_cast<const std::uint32_t*>(factor->data),
                              factor->rows * factor->columns);
      for (std::uint32_t& word : words) word = (word + 0x1000U) & ~0x1fffU;
      factor->data = make.array(words);
    }
    tuned_kernels().matmul(on, a, b, addend, out);
  };
  for (const Index depth : {Index{64}, Index{18'944}}) {
    EXPECT_THAT(fault_of([&] { multiply(in_tf32, DType::fp32, DType::fp32, 8, depth); }),
                HasSubstr("but the portable kernel has"));
  }
}

TEST_F(SelfTestOfOneCall, PassesTheDeltaRuleButNotIfAChunkLosesItsState) {
  expect_room_to_spare(recur(tuned_kernels(), 2));
  Operands make;
  static RowBounds cut_rows;
  cut_rows = {3, make.array<std::int32_t>({0, 128, 300, 303})};
  static constexpr auto cut = [](DeltaRule a) {
    a.rows = cut_rows;
    return a;
  };
  Kernels kernels = tuned_kernels();
  kernels.delta_rule_backward = [](const ExecSpace& on, const DeltaRule& a,
                                   const DeltaGradients& d) {
    tuned_kernels().delta_rule_backward(on, cut(a), d);
  };
  EXPECT_THAT(fault_of([&] { recur(kernels); }), HasSubstr("but the portable kernel has"));
  kernels.delta_rule = [](const ExecSpace& on, const DeltaRule& a) {
    tuned_kernels().delta_rule(on, cut(a));
  };
  EXPECT_THAT(fault_of([&] { recur(kernels); }), HasSubstr("output[128, "));
}

TEST_F(SelfTestOfOneCall, NamesEachGradientOfTheDeltaRuleThatIsAQuarterTooLarge) {
  static Matrix DeltaGradients::*wrong = nullptr;
  Kernels kernels = tuned_kernels();
  kernels.delta_rule_backward = [](const ExecSpace& on, const DeltaRule& a,
                                   const DeltaGradients& d) {
    tuned_kernels().delta_rule_backward(on, a, d);
    const Matrix& result = d.*wrong;
    const Index count = result.rows * result.columns;
    std::vector<std::byte> bytes =
        downloaded(static_cast<std::byte*>(result.data), count * size_of(result.dtype));
    for (Index i = 0; i < count; ++i)
      store_number(bytes.data(), result.dtype, i,
                   1.25F * load_number(bytes.data(), result.dtype, i));
    upload(on, bytes, static_cast<std::byte*>(result.data));
  };
  for (const auto& [result, name] : {std::pair{&DeltaGradients::queries, "query"},
                                     {&DeltaGradients::keys, "key"},
                                     {&DeltaGradients::values, "value"},
                                     {&DeltaGradients::times, "time"},
                                     {&DeltaGradients::strengths, "strength"},
                                     {&DeltaGradients::log_rates, "log_rate"},
                                     {&DeltaGradients::time_biases, "time_bias"}}) {
    wrong = result;
    EXPECT_THAT(fault_of([&] { recur(kernels); }),
                HasSubstr(std::string("): ") + name + "_gradient["));
  }
}

TEST_F(SelfTestOfOneCall, NamesOneWrongTile) {
  EXPECT_THAT(fault_in_wide([](const ExecSpace& on, Operand a, Operand b, Matrix, Matrix out) {
                tuned_kernels().matmul(on, a, b, {}, out);
                tuned_kernels().fill(on, 0, out.row_range(320, 64).column_range(576, 64));
              }),
              ContainsRegex("out\\[3[2-8][0-9], [56][0-9]+\\] is 0, but"));
}

TEST_F(SelfTestOfOneCall, NamesOneUnwrittenElement) {
  EXPECT_THAT(fault_in_wide([](const ExecSpace& on, Operand a, Operand b, Matrix, Matrix out) {
                auto* element = static_cast<std::uint16_t*>(out.address(333, 777));
                const std::vector<std::uint16_t> before = downloaded(element, 1);
                tuned_kernels().matmul(on, a, b, {}, out);
                upload(on, before, element);
              }),
              HasSubstr("out[333, 777] is not written"));
}

TEST_F(SelfTestOfOneCall, NamesAWriteOutsideTheResult) {
  static std::pair<Index, Index> place;
  for (const auto& outside : {std::pair<Index, Index>{0, -1}, {500, 1000}, {1000, 999}}) {
    place = outside;
    EXPECT_THAT(fault_in_wide([](const ExecSpace& on, Operand a, Operand b, Matrix, Matrix out) {
                  tuned_kernels().matmul(on, a, b, {}, out);
                  fill_bytes(on, out.address(place.first, place.second), 2, 0);
                }),
                HasSubstr("it writes outside its results"));
  }
}

TEST_F(SelfTestOfOneCall, NamesOneBitThatDoesNotRepeat) {
  EXPECT_THAT(fault_in_wide([](const ExecSpace& on, Operand a, Operand b, Matrix, Matrix out) {
                static int calls = 0;
                tuned_kernels().matmul(on, a, b, {}, out);
                if (++calls % 2 == 0) flip_lowest_bit(out.address(333, 777));
              }),
              HasSubstr("two runs give out different bits"));
}

TEST_F(SelfTestOfOneCall, PassesLongAttentionButNotWithOneKeyFewer) {
  expect_room_to_spare(attend(tuned_kernels(), 500));
  // Tensor cores round the weights, and the room for that is more than one key of hundreds.
  const int window = native_back_end() != BackEnd::cpu ? 50 : 500;
  Kernels kernels = tuned_kernels();
  kernels.attention_backward = [](const ExecSpace& on, const Attention& given,
                                  const AttentionGradients& gradients) {
    Attention attention = given;
    --attention.mask.window;
    tuned_kernels().attention_backward(on, attention, gradients);
  };
  EXPECT_THAT(fault_of([&] { attend(kernels, window); }),
              StartsWith("the kernel attention_backward ("));
  kernels.attention = [](const ExecSpace& on, const Attention& given) {
    Attention attention = given;
    --attention.mask.window;
    tuned_kernels().attention(on, attention);
  };
  EXPECT_THAT(
      fault_of([&] { attend(kernels, window); }),
      AllOf(StartsWith("the kernel attention ("), HasSubstr("window " + std::to_string(window))));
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
