#include "io/data/mixture.hpp"

#include <numeric>
#include <random>
#include <set>

#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

std::vector<Index> whole_weights_of(const std::vector<double>& weights) {
  return Mixture::whole_weights(weights);
}

DataOrder mixed_order(const std::vector<Index>& weights, const std::vector<Index>& sizes,
                      Index batch, bool shuffle = true, std::uint64_t seed = 0) {
  return {std::make_shared<Mixture>(weights), sizes, batch, shuffle, seed};
}

std::vector<Index> rows_of_steps(DataOrder& order, Index first, Index last) {
  std::vector<Index> all;
  for (Index step = first; step <= last; ++step) {
    for (const Index row : order.rows_of(step)) all.push_back(row);
  }
  return all;
}

/// Counted from the rows alone: each source's, in the order of their draws.
std::vector<std::vector<Index>> rows_by_source(const std::vector<Index>& rows,
                                               const std::vector<Index>& sizes) {
  std::vector<std::vector<Index>> drawn(sizes.size());
  for (Index row : rows) {
    std::size_t source = 0;
    while (row >= sizes.at(source)) row -= sizes[source++];
    drawn[source].push_back(row);
  }
  return drawn;
}

void expect_whole_passes(const std::vector<Index>& rows, const std::vector<Index>& sizes) {
  const auto drawn = rows_by_source(rows, sizes);
  for (std::size_t source = 0; source < sizes.size(); ++source) {
    std::set<Index> pass;
    for (const Index row : drawn[source]) {
      ASSERT_TRUE(pass.insert(row).second) << "source " << source;
      if (std::ssize(pass) == sizes[source]) pass.clear();
    }
  }
}

TEST(Mixtures, NormaliseWeights) {
  EXPECT_THAT(whole_weights_of({0.7, 0.2, 0.1}), ElementsAre(7, 2, 1));
  EXPECT_THAT(whole_weights_of({70, 0, 30}), ElementsAre(7, 0, 3));
  EXPECT_THAT(whole_weights_of({1e30, 2e30}), ElementsAre(1, 2));
  EXPECT_THAT(whole_weights_of({1, 999'999}), ElementsAre(1, 999'999));
  // The exact shares are 123,456.79 and 876,543.21 millionths.
  EXPECT_THAT(whole_weights_of({1'234'567'901, 8'765'432'099}), ElementsAre(123'457, 876'543));
  EXPECT_THAT(whole_weights_of({123'457, 876'543}), ElementsAre(123'457, 876'543));
  EXPECT_THAT(refusal([] { whole_weights_of({0, 0}); }), HasSubstr("only zeros"));
  EXPECT_THAT(refusal([] { whole_weights_of({1, 1e-7}); }), HasSubstr("a millionth"));
}

TEST(Mixtures, KeepEveryShareToUnderOneRowAndFinishEachPass) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Index sources = 2 + seed % 8;
    std::vector<Index> weights(sources);
    std::vector<Index> sizes(sources);
    for (Index& weight : weights) weight = 1 + random() % (random() % 3 == 0 ? 200 : 5);
    for (Index& size : sizes) size = 1 + random() % 30;
    const Index sum = std::accumulate(weights.begin(), weights.end(), Index{0});
    DataOrder order = mixed_order(weights, sizes, 1 + random() % 9, true, seed);
    const std::vector<Index> rows = rows_of_steps(order, 1, 200);
    expect_whole_passes(rows, sizes);

    std::vector<Index> starts(sources);
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), Index{0});
    std::vector<Index> counts(sources);
    Index worst = 0;
    for (Index draws = 1; draws <= std::ssize(rows); ++draws) {
      ++counts[std::ranges::upper_bound(starts, rows[draws - 1]) - starts.begin() - 1];
      for (Index source = 0; source < sources; ++source) {
        worst = std::max(worst, std::abs(counts[source] * sum - draws * weights[source]));
      }
    }
    // Tijdeman's bound, which no order can beat for all weights.
    EXPECT_LE(worst * (2 * sources - 2), sum * (2 * sources - 3));
    EXPECT_EQ(order.position_after(200).drawn, counts);

    DataOrder single = mixed_order(weights, sizes, 1, true, seed);
    for (Index draw = std::ssize(rows) - 1; draw >= 0; draw -= 17) {
      EXPECT_THAT(single.rows_of(draw + 1), ElementsAre(rows[draw]));
    }
  }
}

TEST(Mixtures, ShuffleEachPassAndSourceAnew) {
  const std::vector<Index> sizes{20, 20};
  DataOrder order = mixed_order({1, 1}, sizes, 40);
  DataOrder other_seed = mixed_order({1, 1}, sizes, 40, true, 1);
  std::set<std::vector<Index>> passes;
  for (DataOrder* each : {&order, &other_seed}) {
    for (Index step = 1; step <= 3; ++step) {
      for (const auto& pass : rows_by_source(rows_of_steps(*each, step, step), sizes)) {
        passes.insert(pass);
      }
    }
  }
  EXPECT_EQ(passes.size(), 12U);
}

// Other rows would be another run, which no checkpoint could resume.
TEST(Mixtures, TakeRowsInFileOrderWithoutShuffling) {
  DataOrder order = mixed_order({2, 1}, {3, 4}, 4, false);
  EXPECT_THAT(rows_of_steps(order, 1, 4), ElementsAre(0, 3, 1, 2, 4, 0, 1, 5, 2, 0, 6, 1, 2, 3));
}

TEST(Mixtures, ReachAnyStepOfMoreRowsThanMemoryCouldList) {
  const std::vector<Index> sizes{Index{1} << 40, 5};
  DataOrder order = mixed_order({3, 1}, sizes, 1000);
  const auto drawn = rows_by_source(rows_of_steps(order, 999'999'999'999, 999'999'999'999), sizes);
  EXPECT_EQ(std::set(drawn[0].begin(), drawn[0].end()).size(), 750U);
  EXPECT_GT(std::ranges::max(drawn[0]) - std::ranges::min(drawn[0]), sizes[0] / 2);
  EXPECT_EQ(drawn[1].size(), 250U);
}

TEST(Mixtures, GoOnWithEachPassUnderOtherWeightsAndBatchSizes) {
  const std::vector<Index> sizes{11, 7, 23};
  DataOrder first = mixed_order({5, 1, 2}, sizes, 4);
  std::vector<Index> rows = rows_of_steps(first, 1, 9);
  DataOrder second = mixed_order({1, 6, 3}, sizes, 10);
  second.continue_from(9, first.position_after(9));
  const std::vector<Index> later = rows_of_steps(second, 10, 30);
  EXPECT_NEAR(rows_by_source(later, sizes)[1].size(), 0.6 * std::ssize(later), 1.5);
  rows.insert(rows.end(), later.begin(), later.end());
  expect_whole_passes(rows, sizes);
}

TEST(Mixtures, PackWithinASource) {
  const auto source = [](Token id, int examples, int length) {
    std::string lines;
    for (int i = 0; i < examples; ++i) {
      lines += Json{{"input_ids", std::vector<Token>(length, id)}}.dump() + "\n";
    }
    return read_data(lines);
  };
  const std::vector<Index> weights{1, 2, 1};
  Dataset data =
      Dataset::mixed({source(5, 5, 2), source(6, 3, 8), source(7, 3, 3)}, {"a", "b", "c"}, weights);
  data.pack(8);
  ASSERT_EQ(data.rows(), 2 + 3 + 2);
  std::vector<std::vector<Token>> rows;
  for (const MicroBatch& batch : data.micro_batches(std::vector<Index>{1, 2, 5, 6}, 1)) {
    rows.push_back(batch.tokens);
  }
  using Ids = std::vector<Token>;
  EXPECT_THAT(rows, ElementsAre(Ids(2, 5), Ids(8, 6), Ids(6, 7), Ids(3, 7)));
  EXPECT_EQ(data.largest_batch(2).tokens, 16);
  EXPECT_EQ(data.largest_batch(2).rows, 8);
}

}  // namespace
}  // namespace lockstep::test
