// Kernels whose every bit is prescribed: the integers and the optimizer.
#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "model/core/device_link.hpp"
#include "model/core/tensor_spec.hpp"
#include "model/kernels/host/optimizer.hpp"
#include "parallel/engine/adamw_rule.hpp"
#include "parallel/self_test/update.hpp"
#include "tests/support/operands.hpp"

namespace lockstep::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Key;

TEST(OptimizerKernels, TwinsAgreeInEveryBit) {
  const Index count = 67 * block_size + 13;
  const auto run = [&](const Kernels& kernels) {
    Operands make;
    const auto step = [](Index update) {
      return AdamWStep({.weight_decay = 0.1}, 0.01, update, 1 / 3.0F, true);
    };
    AdamWUpdate slice{step(1),
                      count,
                      {make.accumulator(count).sums},
                      make.floats(count),
                      {make.floats(count)},
                      {make.floats(count, 0)},
                      make.matrix(DType::bf16, 1, count)};
    for (Index update = 1; update <= 3; ++update) {
      const Accumulator sums{slice.gradient.sums, term_limit(1), make.array<std::int32_t>({0})};
      kernels.add_terms(space(), {{make.floats(count)}, {{count, sums}}});
      slice.step = step(update);
      kernels.adamw(space(), slice);
    }
    std::uint64_t* hashes = make.array(std::vector<std::uint64_t>(108));
    // Every length of tail that XXH64 treats differently.
    for (Index tail = 1; tail <= 19; ++tail) {
      kernels.block_hashes(space(), slice.master, block_size + tail, tail, hashes + 2 * tail);
    }
    kernels.block_hashes(space(), slice.master, count, 0, hashes + 40);
    return std::pair(make.contents(), downloaded(hashes, 108));
  };
  EXPECT_EQ(run(tuned_kernels()), run(portable_kernels()));
}

class EachBackEnd : public testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& kernels = *GetParam();
  Operands make;
};

TEST_P(EachBackEnd, TheHostHasTheBitsOfTheDevice) {
  const Index blocks = 69;
  const Index count = blocks * block_size + 13;
  std::vector<Fixed> totals(count);
  // Magnitudes from the smallest unit up, so that moments underflow and sums of squares round.
  for (Index i = 0; i < count; ++i) {
    totals[i] = to_fixed(std::ldexp(RandomStream(1).normal(i), -(i % 45)));
  }
  const AdamWStep step({.weight_decay = 0.1}, 0.01, 2, 1e-9F, true);
  const AdamWUpdate device{step,
                           count,
                           {make.array(totals)},
                           make.floats(count),
                           {make.floats(count)},
                           {make.floats(count, 0)},
                           make.matrix(DType::bf16, 1, count)};
  std::vector<float> gradient(count);
  host::round_totals(totals.data(), count, gradient.data());
  double* squares = make.array(std::vector<double>(blocks));
  kernels.block_squares(space(), device.gradient.sums, blocks, squares, nullptr);
  for (Index block = 0; const double found : downloaded(squares, blocks)) {
    EXPECT_EQ(host::sum_of_squares(&gradient[block++ * block_size]), found);
  }

  std::array state{downloaded(device.master, count),
                   downloaded(device.first_moment.as<float>(), count),
                   downloaded(device.second_moment.as<float>(), count)};
  std::vector<std::uint16_t> rounded(count);
  const std::uint64_t digest =
      host::adamw_and_digest({step,
                              count,
                              {nullptr, gradient.data()},
                              state[0].data(),
                              {state[1].data()},
                              {state[2].data()},
                              Matrix::dense(rounded.data(), DType::bf16, 1, count)},
                             7);
  kernels.adamw(space(), device);
  std::uint64_t* hashes = make.array(std::vector<std::uint64_t>(blocks + 1));
  kernels.block_hashes(space(), device.master, count, 7, hashes);
  const std::vector<std::uint64_t> found = downloaded(hashes, blocks + 1);
  EXPECT_EQ(std::reduce(found.begin(), found.end()), digest);
  EXPECT_EQ(downloaded(device.master, count), state[0]);
  EXPECT_EQ(downloaded(device.first_moment.as<float>(), count), state[1]);
  EXPECT_EQ(downloaded(device.second_moment.as<float>(), count), state[2]);
  EXPECT_EQ(downloaded(static_cast<std::uint16_t*>(device.compute.data), count), rounded);
  EXPECT_EQ(downloaded(device.gradient.sums, count), std::vector<Fixed>(count));
}

TEST_P(EachBackEnd, UpdatesMomentsOfEveryTypeAsTheHostDoes) {
  Model model;
  model.tensors = {{"table", {9, 1000}, true, {}, ""}, {"layer", {3, 2000}, true, {}, ""}};
  model.tensors.back().role = Role::layer;
  model.groups = {{0}, {1}};
  for (const MomentType type : {MomentType::fp32, MomentType::bf16, MomentType::int8}) {
    Optimization optimization = adamw_optimization({}, {type, 7});
    optimization.muon = {.storage = {type, 7}};
    const Workload work{model, DType::bf16, {}, optimization};
    self_test::Findings findings;
    self_test::compare_updates({work.arithmetic(), space(), kernels}, work,
                               {.compact_gradients = true, .compact_weights = true}, findings);
    EXPECT_THAT(findings.closest, AllOf(Contains(Key("adamw")), Contains(Key("muon_direction")),
                                        Contains(Key("round_weights"))));
  }
}

TEST_P(EachBackEnd, DecodesNf4AsTheHostDoes) {
  Model model;
  for (const DType rounding : {DType::fp32, DType::bf16, DType::fp16}) {
    for (const auto& [columns, role] :
         {std::pair{136, Role::layer}, {75, Role::layer}, {96, Role::turned_layer}}) {
      TensorSpec& tensor = model.tensors.emplace_back(TensorSpec{"", {13, columns}, true, {}, ""});
      tensor.role = role;
      tensor.nf4 = rounding;
    }
  }
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    self_test::Findings findings;
    self_test::compare_decoding({{dtype, native_back_end()}, space(), kernels}, model, findings);
    EXPECT_EQ(findings.shapes, 9);
  }
}

TEST_P(EachBackEnd, WeightDecayIsDecoupled) {
  for (const bool decays : {true, false}) {
    auto* weight = make.array<float>({1});
    kernels.adamw(space(), {AdamWStep({.weight_decay = 0.1}, 0.1, 1, 1, decays),
                            1,
                            {make.array<Fixed>({0})},
                            weight,
                            {make.floats(1, 0)},
                            {make.floats(1, 0)}});
    EXPECT_EQ(downloaded(weight, 1).front(), decays ? 0.99F : 1.0F);
  }
}

TEST_P(EachBackEnd, SumsTheSquaresOfEachBlock) {
  std::vector<Fixed> gradient(2 * block_size, to_fixed(-0.5F));
  gradient.back() = to_fixed(3);
  auto* squares = make.array<double>({0, 0});
  kernels.block_squares(space(), make.array(gradient), 2, squares, nullptr);
  EXPECT_EQ(downloaded(squares, 2), (std::vector<double>{256, 264.75}));
}

TEST_P(EachBackEnd, RoundsTotalsForAnotherThreadAsTheHostDoes) {
  const Index blocks = 67;
  const Index count = blocks * block_size;
  std::vector<Fixed> totals(count);
  // Of every size, with all their low bits, so that the totals and their squares' sums round.
  for (Index i = 0; i < count; ++i) totals[i] = bits_as<Fixed>(RandomStream(1).bits(i)) >> (i % 61);
  std::vector<float> wanted(count + 1, 7);
  std::vector<double> wanted_squares(blocks + 1, 7);
  const Rounding rounding{make.array(totals), blocks, make.array(wanted),
                          make.array(std::vector<double>(blocks * square_lanes, NAN)),
                          make.array(wanted_squares)};
  const DeviceLink link;
  std::thread([&] { kernels.round_totals(link, rounding); }).join();

  std::ranges::transform(totals, wanted.begin(), from_fixed);
  for (Index block = 0; block < blocks; ++block) {
    wanted_squares[block] = host::sum_of_squares(&wanted[block * block_size]);
  }
  EXPECT_EQ(downloaded(rounding.values, count + 1), wanted);
  EXPECT_EQ(downloaded(rounding.squares, blocks + 1), wanted_squares);
  EXPECT_EQ(downloaded(rounding.totals, count), totals);
}

TEST_P(EachBackEnd, AddsManyTermsAsIfEachCameAlone) {
  constexpr int tensors = 4;
  for (const Index length : {Index{36}, Index{37}}) {
    for (const int count : {1, 2, 3, 8, 9, 16, 19}) {
      Terms terms;
      std::vector<std::vector<Fixed>> wanted(tensors, std::vector<Fixed>(length + 1, 7));
      // Each tensor has a unit and a limit of its own.
      for (int tensor = 0; tensor < tensors; ++tensor) {
        terms.tensors.push_back(
            {length,
             {make.array(wanted[tensor]), std::ldexp(1.0F, tensor - 41),
              make.array<std::int32_t>({0}), std::ldexp(fixed_units, -tensor)}});
      }
      std::array<float, tensors> largest{};
      for (int term = 0; term < count; ++term) {
        std::vector<float> values(tensors * length);
        for (Index i = 0; i < tensors * length; ++i) {
          // A few units each, so that rounding their sum would give something else.
          const Index tensor = i / length;
          values[i] = RandomStream(term).normal(i) * 0x1p-41F;
          if (std::abs(values[i]) >= terms.tensors[tensor].accumulator.limit) {
            largest[tensor] = std::max(largest[tensor], std::abs(values[i]));
          } else {
            wanted[tensor][i % length] +=
                std::llrint(std::ldexp(values[i], 44 - static_cast<int>(tensor)));
          }
        }
        terms.values.push_back(make.array(values));
      }
      kernels.add_terms(space(), terms);
      EXPECT_TRUE(largest.front() > 0 && largest.back() == 0);
      for (int tensor = 0; tensor < tensors; ++tensor) {
        const Accumulator& found = terms.tensors[tensor].accumulator;
        EXPECT_EQ(downloaded(found.sums, length + 1), wanted[tensor]) << count << " terms";
        EXPECT_EQ(bits_as<float>(downloaded(found.rejected, 1).front()), largest[tensor]);
      }
    }
  }
}

TEST_P(EachBackEnd, RoundsEveryTermToTheNearestEvenUnit) {
  std::vector<float> terms;
  std::vector<Fixed> wanted;
  // A CPU has a quicker way for as long as all terms are small.
  for (const auto& [units, whole] : {std::pair{0.5F, Fixed{0}},
                                     {1.5F, 2},
                                     {-2.5F, -2},
                                     {-0.75F, -1},
                                     {-0x1.8p49F, -(Fixed{3} << 48)},
                                     {0x1.8p51F, Fixed{3} << 50},
                                     {0x1.8p60F, Fixed{3} << 59}}) {
    terms.insert(terms.end(), 10, units * 0x1p-44F);
    wanted.insert(wanted.end(), 10, whole + 7);
    const Accumulator of_product = make.accumulator(std::vector<Fixed>(terms.size(), 7));
    const Accumulator of_term = make.accumulator(std::vector<Fixed>(terms.size(), 7));
    kernels.add_weight_gradient(space(), make.row({1}), make.row(terms), of_product);
    kernels.add_terms(space(), {{make.array(terms)}, {{std::ssize(terms), of_term}}});
    EXPECT_EQ(downloaded(of_product.sums, std::ssize(terms)), wanted);
    EXPECT_EQ(downloaded(of_term.sums, std::ssize(terms)), wanted);
  }
}

TEST(OptimizerKernels, RoundTotalsOfEverySizeOnce) {
  for (int power = 25; power < 63; ++power) {
    const Fixed whole = Fixed{1} << power;
    const Fixed tie = whole + (whole >> 24);
    const std::vector<Fixed> totals{tie, tie + 1, -tie, -tie - 1, whole - 1, -whole, 0, -1, 3};
    std::vector<float> found(totals.size());
    host::round_totals(totals.data(), std::ssize(totals), found.data());
    for (std::size_t i = 0; i < totals.size(); ++i) {
      EXPECT_EQ(found[i], from_fixed(totals[i])) << totals[i];
    }
  }
}

TEST_P(EachBackEnd, RejectsTermsThatAreNotFiniteOrTooLarge) {
  for (const float term : {NAN, INFINITY, -0x1p19F, -3e38F}) {
    std::vector<float> values(40, 1);
    values[37] = term;
    values[2] = values[39] = std::fmin(std::abs(term) / 2, 1e30F);
    const Matrix gradient = make.row(values);
    std::array<Operands, 3> of;
    kernels.add_weight_gradient(space(), make.row({1}), gradient, of[0].accumulator(40));
    kernels.add_terms(space(), {{gradient.floats()}, {{40, of[1].accumulator(40)}}});
    kernels.add_embedding_gradient(space(), gradient, make.array<Token>({0}), -1,
                                   of[2].accumulator(40));
    for (const Operands& each : of) {
      EXPECT_THAT(bits_as<float>(each.largest_rejected()),
                  testing::NanSensitiveFloatEq(std::abs(term)));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, EachBackEnd,
                         testing::Values(&portable_kernels(), &tuned_kernels()),
                         [](const auto& given) { return given.index == 0 ? "portable" : "tuned"; });

}  // namespace
}  // namespace lockstep::test
