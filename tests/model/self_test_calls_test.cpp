// The self-test on single calls, in shapes that the tiny models lack.
#include <gmock/gmock.h>

#include "parallel/self_test/interception.hpp"
#include "tests/support/kernel_faults.hpp"

namespace lockstep::test {
namespace {

using self_test::Findings;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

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

}  // namespace
}  // namespace lockstep::test
