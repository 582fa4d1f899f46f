// The kernels of recurrent layers and of routers, against their portable twins.
#include <gmock/gmock.h>

#include "tests/model/twins.hpp"

namespace lockstep::test {
namespace {

/// They end inside chunks and on their edges, and some are shorter than a convolution.
const std::vector<std::int32_t> twin_row_starts{0, 1, 3, 67, 132, 290};

TEST_P(Twins, Convolution) {
  std::vector<std::int32_t> positions;
  for (std::size_t row = 1; row < twin_row_starts.size(); ++row) {
    for (int i = 0; i < twin_row_starts[row] - twin_row_starts[row - 1]; ++i)
      positions.push_back(i);
  }
  const Index tokens = twin_row_starts.back();
  for (const auto& sizes : {std::pair<Index, Index>{4, fit(531)}, {2, fit(19)}}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const Index taps = sizes.first;
      const Index width = sizes.second;
      const auto matrix = [&] { return make.matrix(type, tokens, width); };
      const Convolution convolution{matrix(), make.matrix(type, width, taps),
                                    make.array(positions)};
      kernels.convolve(space(), convolution, matrix());
      kernels.convolve_backward(
          space(), convolution,
          {matrix(), matrix(),
           make.matrix(wide, ceil_div(tokens, Convolution::strip), width * taps)});
    });
  }
}

DeltaRule delta_rule_of(Operands& make, DType type, const DeltaShape& shape,
                        const std::vector<std::int32_t>& starts) {
  const Index tokens = starts.back();
  // Keys must not be much longer than 1. Some heads forget within a token, and some hardly at all.
  return {shape,
          make.matrix(type, tokens, shape.key_width()),
          make.matrix(type, tokens, shape.key_width(), 0.8F),
          make.matrix(type, tokens, shape.value_width()),
          make.matrix(type, tokens, shape.value_heads),
          make.matrix(type, tokens, shape.value_heads),
          make.row({-6, 2, -2, 0}),
          make.matrix(type, 1, shape.value_heads),
          {std::ssize(starts) - 1, make.array(starts)},
          make.matrix(type, tokens, shape.value_width())};
}

TEST_P(Twins, DeltaRule) {
  // On a GPU, two sizes of 128 in bf16 go to tensor cores, which `GpuDeltaRule` tests.
  const Index widest_value = type == DType::bf16 && native_back_end() != BackEnd::cpu ? 113 : 121;
  for (const DeltaShape& shape :
       {DeltaShape{2, 4, fit(13), fit(21)}, DeltaShape{1, 1, fit(125), fit(widest_value)}}) {
    compare([&](const Kernels& kernels, Operands& make) {
      DeltaRule rule = delta_rule_of(make, type, shape, twin_row_starts);
      const Index tokens = rule.keys.rows;
      rule.chunk_states =
          make.matrix(wide, tokens / DeltaRule::chunk, shape.value_heads * shape.state_size());
      kernels.delta_rule(space(), rule);
      const auto like = [&](const Matrix& matrix) {
        return make.matrix(type, tokens, matrix.columns);
      };
      kernels.delta_rule_backward(
          space(), rule,
          {like(rule.output), like(rule.queries), like(rule.keys), like(rule.values),
           like(rule.times), like(rule.strengths), make.matrix(wide, tokens, shape.value_heads),
           make.matrix(wide, tokens, shape.value_heads),
           make.scratch(tokens, shape.scratch_columns())});
    });
  }
}

TEST_P(Twins, DeltaRuleFromPassToPass) {
  compare([&](const Kernels& kernels, Operands& make) {
    const DeltaShape shape{2, 4, fit(13), fit(21)};
    const Matrix states = make.matrix(wide, 3, shape.value_heads * shape.state_size());
    DeltaRule prompt = delta_rule_of(make, type, shape, {0, 70});
    prompt.carried = {states, make.array<std::int32_t>({2})};
    kernels.delta_rule(space(), prompt);
    DeltaRule next = delta_rule_of(make, type, shape, {0, 1, 2});
    next.carried = {states, make.array<std::int32_t>({2, 0}), true};
    kernels.delta_rule(space(), next);
  });
}

TEST_P(Twins, Routing) {
  for (const bool renormalises : {false, true}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const Index experts = fit(renormalises ? 75 : 5);
      const Index tokens = 77;
      const Route route{make.matrix(wide, tokens, experts, 3), 3, renormalises,
                        renormalises ? make.matrix(type, 1, experts) : Matrix{},
                        make.array(std::vector<std::int32_t>(3 * tokens))};
      kernels.route(space(), route, make.matrix(wide, tokens, experts),
                    make.matrix(wide, tokens, 3));
      for (const Matrix& slopes : {Matrix{}, make.matrix(wide, 1, experts)}) {
        kernels.route_backward(
            space(), route,
            {make.matrix(wide, tokens, 3), slopes, make.matrix(type, tokens, experts),
             renormalises ? make.matrix(wide, tokens, experts) : Matrix{}});
      }
    });
  }
}

TEST(RoutingTwins, GiveATieToTheLowestExpertAndChooseDifferentOnesWhateverTheLogits) {
  for (const Kernels* kernels : {&portable_kernels(), &tuned_kernels()}) {
    Operands make;
    const Matrix logits = make.row({1, 2, 2, 1, -0.0F, 0, -1, 0, -INFINITY, -INFINITY, -INFINITY,
                                    -INFINITY, NAN, NAN, NAN, NAN})
                              .with_columns(4);
    const Route route{logits, 3, true, {}, make.array(std::vector<std::int32_t>(12))};
    kernels->route(space(), route, make.scratch(4, 4), make.scratch(4, 3));
    EXPECT_THAT(downloaded(route.choices, 12),
                testing::ElementsAre(1, 2, 0, 0, 1, 3, 0, 1, 2, 0, 1, 2));
  }
}

}  // namespace

}  // namespace lockstep::test
