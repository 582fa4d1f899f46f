#include "parallel/self_test/batches.hpp"

#include <algorithm>
#include <utility>

namespace lockstep::self_test {
namespace {

using Lengths = std::vector<Index>;

/// The size is a bound, whose three figures need not occur together.
Lengths longest_rows_within(BatchSize size) {
  const Index tokens = std::min(size.tokens, size.rows * size.longest_row);
  Lengths lengths{std::min(size.longest_row, tokens)};
  const Index rest = tokens - lengths.front();
  // Packed rows may hold as many examples as tokens, and rows of one token have no target.
  const Index others =
      std::min(size.rows - 1, std::max(ceil_div(rest, size.longest_row), rest / 32));
  for (Index row = 0; row < others; ++row) {
    lengths.push_back(rest * (row + 1) / others - rest * row / others);
  }
  return lengths;
}

/// They end inside tiles, and have so few tokens that products take their paths for thin factors.
Lengths short_rows_within(BatchSize size) {
  Lengths lengths;
  Index tokens = 0;
  for (const Index wish : {37, 2, 19}) {
    const Index length = std::min({wish, size.longest_row, size.tokens - tokens});
    if (length == 0 || std::ssize(lengths) == size.rows) break;
    lengths.push_back(length);
    tokens += length;
  }
  return lengths;
}

class BatchMaker {
 public:
  explicit BatchMaker(const Workload& work) : model_(work.model), work_(work) {}

  void add_data_set(Purpose purpose, BatchSize largest) {
    if (largest.tokens == 0) return;
    add(purpose, longest_rows_within(largest)).is_full = largest.has_equal_rows();
    add_unequal_rows(purpose, largest);
    if (model_.shares_prefixes) add_answers_to_one_prompt(purpose, largest);
  }

  void add_generation(const Usage::Generation& generation) {
    const auto [sequences, longest_prompt, longest] = generation;
    // A sequence goes in whole as a prompt, and again where its rotation changes.
    Index whole = longest_prompt;
    for (Index length = whole + 1; length <= longest; ++length) {
      if (model_.restarts_at(length)) whole = length;
    }
    add(Purpose::generate, {whole});
    add_unequal_rows(Purpose::generate, {1, whole, whole});
    for (const Index count : {sequences, Index{1}}) {
      MicroBatch& next_tokens = add(Purpose::generate, Lengths(count, 1));
      for (Index row = 0; row < count; ++row) {
        next_tokens.cache_starts[row] = static_cast<std::int32_t>(row * longest);
        next_tokens.cached_lengths.push_back(static_cast<std::int32_t>((longest - 1) / (row + 1)));
      }
    }
  }

  std::vector<MadeBatch> made;

 private:
  void add_unequal_rows(Purpose purpose, BatchSize largest) {
    const bool is_cut = work_.chunk_tokens > 0 && purpose != Purpose::generate;
    for (const Index length : work_.arithmetic().needs.compiled_row_lengths(largest.longest_row)) {
      if (!is_cut) add(purpose, {length});
    }
    add(purpose, short_rows_within(largest));
  }

  void add_answers_to_one_prompt(Purpose purpose, BatchSize largest) {
    const Index length = std::min({Index{23}, largest.longest_row, largest.tokens / 2});
    if (largest.rows < 2 || length < 3) return;
    MicroBatch& batch = add(purpose, {length, length});
    const Index prompt = length / 2;
    std::copy_n(batch.tokens.begin(), prompt, batch.tokens.begin() + length);
    std::erase_if(batch.target_positions,
                  [&](Index position) { return position >= length && position < length + prompt; });
    batch.target_tokens.resize(batch.target_positions.size());
  }

  /// Among them are the last token, a repeated one, and those that have rows of their own.
  std::vector<Token> tokens_of(Index row, Index length) const {
    const RandomStream stream(row);
    std::vector<Token> tokens(length);
    for (Index i = 0; i < length; ++i) {
      tokens[i] = static_cast<Token>(i % 5 == 0 ? model_.vocabulary - 1
                                                : stream.bits(i) % model_.vocabulary);
      if (i % 5 != 1 || !model_.embedding_rows) continue;
      const std::vector<Token>& own = model_.embedding_rows.value().tokens;
      tokens[i] = own[stream.bits(i) % own.size()];
    }
    return tokens;
  }

  MicroBatch& add(Purpose purpose, const Lengths& lengths) {
    MicroBatch& batch = made.emplace_back(MadeBatch{purpose, {}}).batch;
    for (Index row = 0; row < std::ssize(lengths); ++row) {
      const Index length = lengths[row];
      const std::vector<Token> tokens = tokens_of(row, length);
      if (purpose == Purpose::generate) {
        batch.add_tokens(tokens.data(), length, row);
        batch.target_positions.push_back(batch.row_starts.back() - 1);
        batch.target_tokens.push_back(0);
        batch.cache_starts.push_back(0);
        batch.sequences.push_back(static_cast<std::int32_t>(row));
      } else if (model_.head_table < 0) {
        batch.add_labelled_row(tokens.data(), length, length / 2, static_cast<Token>(row % 2), row);
      } else {
        batch.add_row(tokens.data(), tokens.data(), length, row);
      }
    }
    if (purpose == Purpose::train) batch.dropout_key = 1;
    // Tiles of one size are enough, and the head's are the dearest trials.
    const Index tiles = ceil_div(batch.targets(), work_.arithmetic().needs.tile_targets);
    const Index targets = tiles == 0 ? 0 : batch.targets() / tiles * tiles;
    batch.target_positions.resize(targets);
    batch.target_tokens.resize(targets);
    // No trial reads what an objective makes of these.
    batch.row_values.resize(lengths.size());
    batch.guidance.advantages.resize(targets);
    batch.guidance.reference = batch.guidance.sampled = batch.guidance.before =
        std::vector<float>(targets);
    return batch;
  }

  const Model& model_;
  const Workload& work_;
};

}  // namespace

std::vector<MadeBatch> batches_for(const Workload& work, const Usage& usage) {
  BatchMaker maker(work);
  Purpose purpose = work.trains() ? Purpose::train : Purpose::evaluate;
  for (BatchSize largest : usage.largest_batches) {
    // The rows that are really drawn may stay under the data's bound.
    for (Index* bound : {&largest.rows, &largest.tokens, &largest.longest_row})
      *bound = std::min(*bound, work.largest.tokens);
    maker.add_data_set(std::exchange(purpose, Purpose::evaluate), largest);
  }
  if (usage.generation) maker.add_generation(usage.generation.value());
  return std::move(maker.made);
}

}  // namespace lockstep::self_test
