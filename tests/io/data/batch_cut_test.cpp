#include "io/data/batch_cut.hpp"

#include <numeric>

#include "model/core/random.hpp"
#include "tests/io/data/data_files.hpp"

namespace lockstep::test {
namespace {

using Lengths = std::vector<Index>;

Dataset rows_of_lengths(const Lengths& lengths) {
  std::string lines;
  for (const Index length : lengths) {
    lines += Json{{"input_ids", std::vector<Token>(length, 5)}}.dump() + "\n";
  }
  return read_data(lines);
}

Lengths random_lengths(std::uint64_t seed, Index count, Index longest) {
  Lengths lengths(count);
  for (Index i = 0; i < count; ++i) {
    lengths[i] = 2 + static_cast<Index>(RandomStream(seed).bits(i) % (longest - 1));
  }
  return lengths;
}

Lengths tokens_in_groups(const Lengths& lengths, const Lengths& sizes) {
  Lengths tokens;
  tokens.reserve(sizes.size());
  auto first = lengths.begin();
  for (const Index size : sizes) {
    tokens.push_back(std::reduce(first, first + size));
    first += size;
  }
  EXPECT_EQ(first, lengths.end());
  return tokens;
}

/// Those of an epoch. Each must be within the bound, and no example may be lost.
std::vector<MicroBatch> checked_batches(const Dataset& data, Index step_rows, BatchLimit limit) {
  const BatchSize bound = data.largest_batch(limit);
  DataOrder order = data.order(step_rows, true, 1);
  std::vector<MicroBatch> all;
  for (Index step = 1; step <= order.steps_per_epoch(); ++step) {
    const std::span<const Index> rows = order.rows_of(step);
    Index examples = 0;
    for (const MicroBatch& batch : data.micro_batches(rows, limit)) {
      const BatchSize size = batch.size();
      EXPECT_LE(size.rows, bound.rows);
      EXPECT_LE(size.tokens, bound.tokens);
      EXPECT_LE(size.longest_row, bound.longest_row);
      EXPECT_EQ(batch.is_full, bound.has_equal_rows() && size.tokens == bound.tokens &&
                                   size.rows == bound.rows && size.has_equal_rows());
      examples += size.rows;
      all.push_back(batch);
    }
    EXPECT_EQ(examples, data.examples_in(rows));
  }
  return all;
}

Index count_full(const std::vector<MicroBatch>& batches) {
  return std::ranges::count(batches, true, &MicroBatch::is_full);
}

TEST(BatchCut, TakesTheFewestMicroBatchesAndMakesThemNearlyEqual) {
  constexpr Index longest = 40;
  constexpr Index most = 400;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Lengths lengths = random_lengths(seed, 1 + static_cast<Index>(seed), longest);
    Index fewest = 0;
    Index room = 0;
    for (const Index length : lengths) {
      if (length > room) ++fewest;
      room = (length > room ? most : room) - length;
    }
    const Lengths tokens =
        tokens_in_groups(lengths, cut_by_tokens(lengths, BatchLimit::in_tokens(most, 1000)));
    EXPECT_EQ(std::ssize(tokens), fewest);
    EXPECT_LE(std::ranges::max(tokens), most);
    EXPECT_LE(std::ranges::max(tokens) - std::ranges::min(tokens), 2 * longest) << seed;
  }
}

TEST(BatchCut, LeavesALongRowWholeAndAlone) {
  EXPECT_THAT(cut_by_tokens(Lengths{3, 50, 4, 4, 4, 4, 11}, BatchLimit::in_tokens(12, 9)),
              ElementsAre(1, 1, 2, 2, 1));
  const Dataset data = rows_of_lengths({3, 50, 4, 4});
  const BatchLimit limit = BatchLimit::of_step(10, 4);
  EXPECT_EQ(data.largest_batch(limit).tokens, 50);
  EXPECT_THAT(checked_batches(data, 4, limit),
              testing::Contains(testing::Field(&MicroBatch::tokens, testing::SizeIs(50))));
}

TEST(BatchCut, KeepsToTheRowsOfItsLimit) {
  EXPECT_THAT(cut_by_tokens(Lengths(7, 2), BatchLimit::in_tokens(100, 3)),
              testing::UnorderedElementsAre(2, 2, 3));
}

TEST(BatchCut, EqualRowsLeaveNoTinyMicroBatch) {
  const Dataset data = rows_of_lengths(Lengths(200, 4));
  const auto cut = [&](Index step_rows, Index tokens) {
    return data.cut(Lengths(step_rows), BatchLimit::of_step(tokens, step_rows));
  };
  EXPECT_THAT(cut(32, 64), ElementsAre(16, 16));
  EXPECT_THAT(cut(33, 67), ElementsAre(11, 11, 11));
  EXPECT_THAT(cut(37, 24), ElementsAre(6, 6, 6, 6, 6, 4, 3));
  EXPECT_THAT(data.cut(Lengths(33), 16), ElementsAre(16, 16, 1));
}

TEST(BatchCut, TheBoundHoldsForUnequalPackedAndMixedRows) {
  const Dataset unequal = rows_of_lengths(random_lengths(1, 150, 64));
  Dataset packed = unequal;
  packed.pack(64);
  const Lengths weights{1, 5};
  const Dataset mixed = Dataset::mixed({unequal, rows_of_lengths({2, 3})}, {"a", "b"}, weights);
  Dataset closed = read_data(R"({"prompt": "how many", "response": "two"}
      {"prompt": "and how many ranks", "response": "two"}
      {"prompt": "a", "response": "b"})");
  closed.close_answers_with(7, 64);
  for (const Dataset& data : {unequal, packed, mixed, closed}) {
    for (Index tokens = 1; tokens < 3000; tokens += 1 + tokens / 4) {
      const BatchLimit limit = BatchLimit::of_step(tokens, 24);
      checked_batches(data, 24, limit);
      EXPECT_LE(data.largest_batch(limit).tokens, std::max<Index>(tokens, 64));
    }
  }
}

TEST(FullBatches, ComeFromPretrainingDataWithEitherOption) {
  const Dataset token_file =
      read_file("a.bin", as_stored(std::vector<std::uint16_t>(1024, 300)), {}, rules_for(16));
  Lengths nearly_equal(64, 16);
  nearly_equal[9] = nearly_equal[10] = 3;
  std::string text;
  for (int word = 0; word < 300; ++word) text += "the same bits ";
  const Dataset long_text = read_data(Json{{"text", text}}.dump(), {}, rules_for(16));
  const Lengths weights{7, 1};
  const Dataset mixed =
      Dataset::mixed({token_file, rows_of_lengths({16, 16, 16, 5})}, {"a", "b"}, weights);
  for (const Dataset& data : {token_file, rows_of_lengths(nearly_equal), long_text, mixed}) {
    for (const BatchLimit limit : {BatchLimit(4), BatchLimit::of_step(70, 16)}) {
      EXPECT_EQ(data.largest_batch(limit).rows, 4);
      EXPECT_GE(count_full(checked_batches(data, 16, limit)), data.rows() / 4 - 3);
    }
  }
  EXPECT_EQ(token_file.largest_batch(BatchLimit::in_tokens(70, 70)).rows, 4);
}

TEST(FullBatches, DoNotComeFromUnequalRows) {
  const Dataset data = rows_of_lengths(random_lengths(2, 100, 64));
  EXPECT_EQ(count_full(checked_batches(data, 20, 4)), 0);
  EXPECT_EQ(count_full(checked_batches(data, 20, BatchLimit::of_step(256, 20))), 0);
}

}  // namespace
}  // namespace lockstep::test
