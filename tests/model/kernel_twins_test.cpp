// Each tuned kernel against its portable twin, in shapes with several tiles: once with ragged
// tails, and once in whole, aligned packs.
#include <gtest/gtest.h>

#include <numeric>

#include "model/core/gpus.hpp"
#include "model/kernels/back_end.hpp"
#include "model/kernels/gpu/attention_workspace.hpp"
#include "model/kernels/gpu/workspace.hpp"
#include "tests/model/twins.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

TEST_P(Twins, Matmul) {
  for (const auto& shape : {std::array<Index, 3>{1, 1, 1},
                            {1, 50, 9},
                            {261, 390, 19},
                            {19, 35, 1601},
                            {5, 131, 660},
                            {790, 17, 3}}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const auto [m, n, k] = std::array{shape[0], fit(shape[1]), fit(shape[2])};
      const Operand x = plain(make.matrix(type, m, k));
      const Matrix sum = make.matrix(wide, m, n);
      kernels.matmul(space(), x, transposed(make.matrix(type, n, k)), {}, make.matrix(type, m, n));
      kernels.matmul(space(), x, plain(make.matrix(type, k, n)), sum, make.matrix(wide, m, n));
      kernels.matmul(space(), x, plain(make.matrix(type, k, n)), sum, sum);
      const Matrix dy = make.matrix(type, k, fit(m));
      const Matrix input = make.matrix(type, k, n);
      kernels.add_weight_gradient(space(), dy, input, make.accumulator(fit(m) * n));
      if (native_back_end() != BackEnd::cpu) {
        kernels.matmul(space(), transposed(dy), plain(input), {}, make.matrix(wide, fit(m), n));
      }
      const Matrix narrow_sum = make.matrix(type, m, n, 0.01F);
      kernels.matmul(space(), x, plain(make.matrix(type, k, n)), narrow_sum, narrow_sum);
      Matrix biases = make.matrix(type, 1, n);
      biases.rows = m;
      biases.stride = 0;
      kernels.matmul(space(), x, transposed(make.matrix(type, n, k)), biases,
                     make.matrix(type, m, n));
      kernels.add_row_sum(space(), input,
                          make.scratch(1, gpu::row_sum_scratch_floats(k, n)).floats(),
                          make.accumulator(n));
      kernels.add_terms(space(), {{make.floats(m * n)}, {{m * n, make.accumulator(m * n)}}});
      kernels.convert(space(), make.matrix(wide, m, n), make.matrix(type, m, n));
    });
  }
}

TEST_P(Twins, LookUps) {
  compare([&](const Kernels& kernels, Operands& make) {
    const Index width = fit(75);
    const Token* repeated = make.array<Token>({4, 0, 4, 2, 6, 4});
    kernels.gather_rows(space(), make.matrix(type, 7, width), repeated,
                        make.matrix(wide, 6, width));
    kernels.scatter_rows(space(), make.matrix(wide, 3, width), make.array<Token>({5, 0, 2}),
                         make.matrix(wide, 7, width));
    for (const Matrix& factors : {Matrix{}, make.matrix(wide, 3, 1)}) {
      kernels.add_rows(space(), make.matrix(type, 3, width), factors, make.array<Token>({5, 0, 2}),
                       make.matrix(wide, 7, width));
    }
    kernels.add_embedding_gradient(space(), make.matrix(wide, 6, width), repeated, 2,
                                   make.accumulator(7 * width));
  });
}

TEST_P(Twins, Norms) {
  // A GPU's team takes several rows at once, or one, or a part of one.
  for (const auto& shape :
       {std::pair<Index, Index>{299, fit(205)}, {19, fit(2101)}, {3, fit(8301)}}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const auto [rows, width] = shape;
      const Matrix x = make.matrix(wide, rows, width, 0.1F);
      const Matrix weight = make.matrix(type, 1, width);
      for (const Norming& norming : {Norming{weight, 1e-3F}, Norming{{}, 1e-3F, true},
                                     Norming{weight, 1e-3F, true, make.matrix(type, 1, width)}}) {
        kernels.norm(space(), x, norming, make.matrix(type, rows, width));
        const Matrix sum = make.matrix(wide, rows, width);
        kernels.norm_backward(space(), x, norming,
                              {make.matrix(norming.centres ? wide : type, rows, width), sum,
                               make.scratch(1, gpu::norm_scratch_floats(rows, width)).floats(),
                               norming.weight.empty() ? Accumulator{} : make.accumulator(width),
                               sum, norming.centres ? Matrix{} : make.matrix(type, rows, width)});
      }
    });
  }
}

TEST_P(Twins, NormsOfHeads) {
  compare([&](const Kernels& kernels, Operands& make) {
    const Index size = fit(101);
    const auto heads = [&] { return make.matrix(type, 47, 3 * size); };
    const Norming norming{make.matrix(type, 1, size), 1e-3F, false, {}, size, true};
    const Matrix x = heads();
    kernels.norm(space(), x, norming, heads());
    kernels.norm_backward(
        space(), x, norming,
        {heads(), heads(),
         make.scratch(1, gpu::norm_scratch_floats(norming.rows_in(x), size)).floats(),
         make.accumulator(size)});
  });
}

Dropout dropout_of(Operands& make, Index rows) {
  std::vector<std::uint64_t> keys(rows);
  std::iota(keys.begin(), keys.end(), 0);
  return {make.array(keys), 3, 0.3F};
}

TEST_P(Twins, Blend) {
  compare([&](const Kernels& kernels, Operands& make) {
    const auto matrix = [&](DType dtype) { return make.matrix(dtype, 90, fit(211)); };
    const Matrix in_place = matrix(type);
    kernels.blend(space(), {in_place, make.matrix(type, 1, fit(211))}, in_place);
    const Matrix sum = matrix(wide);
    kernels.blend(space(), {matrix(type), {}, 0.3F, dropout_of(make, 90), sum}, sum);
  });
}

TEST_P(Twins, Activations) {
  using enum Activation::Kind;
  for (const Activation::Kind kind :
       {gelu, gelu_tanh, relu, tanh, clamp, gegelu, sigmoid, soft_cap}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const Activation function{kind, 1.5F};
      const Index width = fit(211);
      const Index input_width = width * function.inputs_per_output();
      for (const float deviation : {1.0F, 30.0F}) {
        const Matrix x = make.matrix(type, 9, input_width, deviation);
        kernels.activate(space(), function, x, make.matrix(type, 9, width));
        kernels.activate_backward(space(), function, x,
                                  deviation > 1 ? Matrix{} : make.matrix(type, 9, width),
                                  make.matrix(type, 9, width), make.matrix(type, 9, input_width));
      }
    });
  }
}

TEST_P(Twins, Rotate) {
  compare([&](const Kernels& kernels, Operands& make) {
    for (const float direction : {1.0F, -1.0F}) {
      kernels.rotate(space(), make.matrix(wide, 150, 2 * fit(21)), direction, 2 * fit(21),
                     make.matrix(type, 150, 6 * fit(21)));
      kernels.rotate(space(), make.matrix(wide, 150, 2 * fit(5)), direction, fit(21),
                     make.matrix(type, 150, 3 * fit(21)));
    }
  });
}

TEST_P(Twins, Swiglu) {
  compare([&](const Kernels& kernels, Operands& make) {
    const auto matrix = [&](float deviation = 1) {
      return make.matrix(type, 90, fit(211), deviation);
    };
    for (const float deviation : {1.0F, 100.0F}) {
      const Matrix gate = matrix(deviation);
      const Matrix up = matrix();
      kernels.swiglu(space(), gate, up, matrix());
      kernels.swiglu_backward(space(), gate, up, matrix(), matrix(), matrix(), matrix());
    }
  });
}

TEST_P(Twins, Gates) {
  using enum Activation::Kind;
  for (const Activation::Kind kind : {identity, sigmoid, gelu_tanh}) {
    for (const Index gates : {Index{1}, fit(211)}) {
      compare([&](const Kernels& kernels, Operands& make) {
        const auto matrix = [&] { return make.matrix(type, 21, fit(211)); };
        const Gating gating{{kind}, make.matrix(gates == 1 ? wide : type, 21, gates, 3), matrix()};
        const Matrix dy = matrix();
        kernels.gate_backward(space(), gating, matrix(), {dy, make.matrix(wide, 21, gates), dy});
        kernels.gate(space(), gating, gating.input);
      });
    }
  }
}

TEST_P(Twins, CrossEntropy) {
  compare([&](const Kernels& kernels, Operands& make) {
    for (const Index width : {fit(2503), fit(78)}) {
      const Token* targets = make.array<Token>({0, static_cast<Token>(width) - 1, 77});
      for (const float deviation : {1.0F, 60.0F}) {
        const Matrix logits = make.scratch(3, width);
        kernels.convert(space(), make.matrix(wide, 3, width, deviation), logits);
        kernels.cross_entropy(space(), logits, targets, 0.25F, make.floats(3),
                              make.matrix(type, 3, width));
      }
    }
    const Matrix in_place = make.matrix(wide, 2, fit(2503));
    kernels.cross_entropy(space(), in_place, make.array<Token>({5, 2000}), 1, make.floats(2),
                          in_place);
    // In the aligned case too, these rows end within a pack.
    const Matrix narrow = make.matrix(type, 2, fit(17003), 3).column_range(0, 17003);
    kernels.cross_entropy(space(), narrow, make.array<Token>({17002, 9000}), 1, make.floats(2),
                          narrow);
  });
}

TEST_P(Twins, Divergence) {
  compare([&](const Kernels& kernels, Operands& make) {
    for (const Index width : {fit(2503), fit(78)}) {
      const Token* targets = make.array<Token>({0, static_cast<Token>(width) - 1, 77});
      const auto logits = [&] {
        const Matrix made = make.scratch(3, width);
        kernels.convert(space(), make.matrix(wide, 3, width, 2), made);
        kernels.fill(space(), -INFINITY, made.column_range(20, 30));
        return made;
      };
      for (const float mix : {0.0F, 0.25F, 1.0F}) {
        kernels.divergence(space(), {logits(), logits(), mix, targets, make.floats(3),
                                     make.floats(3), make.matrix(type, 3, width), 0.25F,
                                     mix == 1 ? make.matrix(DType::fp32, 3, 1) : Matrix{}});
      }
    }
  });
}

}  // namespace

void Twins::compare_attention(const std::vector<std::int32_t>& starts, Index size,
                              AttentionMask mask, bool drops, float cap) const {
  SCOPED_TRACE("heads of " + std::to_string(size));
  MicroBatch batch;
  batch.tokens.resize(starts.back());
  batch.row_starts = starts;
  const BatchSize shape = batch.size();
  const Index tokens = shape.tokens;
  // Tensor cores take probabilities in the narrow type, so their errors follow the largest term of
  // a sum and not the sum.
  const bool rounds_terms = built_architecture() >= first_bf16_architecture && type != DType::fp32;
  compare(
      [&](const Kernels& kernels, Operands& make) {
        const auto heads = [&](Index count) { return make.matrix(type, tokens, count * size); };
        const auto side_by_side = [&](const Matrix& all) {
          return std::array{all.column_range(0, 4 * size), all.column_range(4 * size, 2 * size),
                            all.column_range(6 * size, 2 * size)};
        };
        const auto [queries, keys, values] = side_by_side(heads(8));
        Attention attention{
            queries,
            keys,
            values,
            heads(4),
            make.matrix(wide, 4, tokens),
            size,
            shape.rows,
            make.array(starts),
            shape.longest_row,
            make.workspace(gpu::attention_workspace_bytes(type, shape, 4, 2, size, true)),
            mask,
            drops ? dropout_of(make, tokens) : Dropout{}};
        attention.score_cap = cap;
        kernels.attention(space(), attention);
        // Both backward passes start from the same rounded output.
        attention.output = heads(4);
        attention.log_sums = make.scratch(4, tokens);
        portable_kernels().attention(space(), attention);
        const auto [d_queries, d_keys, d_values] = side_by_side(heads(8));
        kernels.attention_backward(
            space(), attention,
            {heads(4), d_queries, d_keys, d_values, make.scratch(2 * tokens, 4 * size)});
      },
      rounds_terms ? rounding() : 1e-5F);
}

namespace {

TEST_P(Twins, AttentionOnUnequalRows) {
  compare_attention({0, 1, 66, 600}, fit(6));
  compare_attention({0, 3, 290}, fit(62));
}

TEST_P(Twins, AttentionOnEqualRows) { compare_attention({0, 128, 256}, fit(14)); }

TEST_P(Twins, AttentionWithLargeHeads) {
  for (const Index size : {fit(122), fit(250), fit(506)}) compare_attention({0, 2, 70}, size);
}

TEST_P(Twins, AttentionWithCappedScores) {
  for (const float cap : {1.5F, 50.0F})
    compare_attention({0, 3, 140}, fit(30), {.window = 90}, false, cap);
}

TEST_P(Twins, Sinks) {
  compare([&](const Kernels& kernels, Operands& make) {
    kernels.add_sinks(space(), {make.matrix(type, 1, 5, 3), make.matrix(wide, 5, 150, 10),
                                make.matrix(wide, 150, 5), make.matrix(wide, 150, 5)});
  });
}

constexpr AttentionMask sparse_mask{.block = 24, .local_blocks = 2, .stride = 3, .head_step = 1};

TEST_P(Twins, AttentionWithEachMask) {
  const std::vector<std::int32_t> starts{0, 5, 335};
  compare_attention(starts, fit(6), {.window = 20});
  compare_attention(starts, fit(6), {.window = 270}, true);
  compare_attention(starts, fit(6), {.is_causal = false}, true);
  compare_attention(starts, fit(6), sparse_mask);
}

TEST_P(Twins, AttentionToACache) {
  for (const AttentionMask& mask : {AttentionMask{}, AttentionMask{.window = 270}, sparse_mask}) {
    compare([&](const Kernels& kernels, Operands& make) {
      const bool has_extras = mask.window > 0;
      const Index size = fit(has_extras ? 290 : 22);
      kernels.cached_attention(
          space(),
          {make.matrix(type, 3, 4 * size), make.matrix(type, 640, 2 * size),
           make.matrix(type, 640, 2 * size), make.matrix(type, 3, 4 * size), size,
           make.array<std::int32_t>({0, 600, 30}), make.array<std::int32_t>({639, 635, 32}), mask,
           has_extras ? 2.0F : 0, has_extras ? make.matrix(type, 1, 4, 4) : Matrix{}});
    });
  }
}

std::vector<DType> kernel_types() {
  if (native_back_end() != BackEnd::cpu && built_architecture() < first_bf16_architecture)
    return {DType::fp32, DType::fp16};
  return {DType::fp32, DType::bf16, DType::fp16};
}

INSTANTIATE_TEST_SUITE_P(Kernels, Twins,
                         testing::Combine(testing::ValuesIn(kernel_types()), testing::Bool()),
                         [](const auto& given) {
                           return std::string(name_of(std::get<0>(given.param))) +
                                  (std::get<1>(given.param) ? "_aligned" : "_ragged");
                         });

}  // namespace
}  // namespace lockstep::test
