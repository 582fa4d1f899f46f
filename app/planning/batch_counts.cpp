#include "app/planning/batch_counts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace lockstep {
namespace {

/// Under the first, a GPU waits for the weights and their gradients more than it computes.
constexpr double few_tokens_for_gpu = 1024;
constexpr double ample_tokens_for_gpu = 8192;

void set_count(BatchCounts& counts, Index count) {
  counts.fewest = counts.planned = counts.most = count;
  counts.mean = static_cast<double>(count);
}

/// In whole steps from all over the first epoch, since rows may be sorted by length.
std::vector<Index> sampled_counts(const Recipe& recipe, const Dataset& data) {
  constexpr Index most_steps = 64;
  constexpr Index most_rows = Index{1} << 16;
  const Index whole_steps = std::max<Index>(data.rows() / recipe.global_batch, 1);
  std::vector<Index> counts(
      std::clamp<Index>(most_rows / recipe.global_batch, 1, std::min(whole_steps, most_steps)));
  DataOrder order = data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  for (Index sample = 0; sample < std::ssize(counts); ++sample) {
    const Index step = (sample + 1) * whole_steps / std::ssize(counts);
    counts[sample] = std::ssize(data.cut(order.rows_of(step), recipe.training_limit()));
  }
  return counts;
}

/// Whether it is worth looking at the lengths of so many rows, and quick. Those of a token file may
/// each take a read from disk.
bool has_lengths_to_look_at(const Dataset& data, double rows) {
  const bool are_equal = data.counts().tokens == data.rows() * data.largest_batch(1).tokens;
  return !are_equal && rows <= (data.mapped_tokens() > 0 ? 0x1p12 : 0x1p22);
}

Index tokens_in(const Dataset& data, std::span<const Index> rows) {
  Index tokens = 0;
  for (const Index row : rows) tokens += data.tokens_of(row);
  return tokens;
}

void lower_to(BatchSize& bound, Index tokens) {
  for (Index* each : {&bound.rows, &bound.tokens, &bound.longest_row})
    *each = std::min(*each, tokens);
}

void count_all_steps(const Recipe& recipe, const Dataset& data, BatchCounts& counts) {
  DataOrder order = data.order(recipe.global_batch, recipe.shuffle, recipe.seed);
  std::vector<Index>& ranked = counts.ranked_tokens;
  for (Index step = 1; step <= recipe.steps; ++step) {
    std::span<const Index> rows = order.rows_of(step);
    std::vector<Index> sizes = data.cut(rows, recipe.training_limit());
    for (Index& size : sizes) {
      const std::span<const Index> own = rows.first(size);
      rows = rows.subspan(size);
      size = tokens_in(data, own);
    }
    std::ranges::sort(sizes, std::greater());
    ranked.resize(std::max(ranked.size(), sizes.size()), 1);
    for (std::size_t i = 0; i < sizes.size(); ++i) ranked[i] = std::max(ranked[i], sizes[i]);
  }
  counts.most = std::ssize(ranked);
  counts.planned = std::min(counts.planned, counts.most);
  counts.fewest = std::min(counts.fewest, counts.most);
  lower_to(counts.largest, ranked.front());
}

}  // namespace

BatchCounts BatchCounts::of_step(const Recipe& recipe, const Dataset& data, bool may_follow_order) {
  const BatchLimit limit = recipe.training_limit();
  BatchCounts counts{std::min(recipe.global_batch, data.rows()), data.largest_batch(limit),
                     data.largest_batch(recipe.global_batch), data.largest_batch(1).tokens};
  set_count(counts, ceil_div(counts.rows, limit.rows_of(counts.row_tokens)));
  if (!data.group_size(limit)) {
    const std::vector<Index> sampled = sampled_counts(recipe, data);
    counts.fewest = std::ranges::min(sampled);
    counts.planned = std::ranges::max(sampled);
    counts.mean = static_cast<double>(std::reduce(sampled.begin(), sampled.end())) /
                  static_cast<double>(sampled.size());
  }
  const double drawn = static_cast<double>(recipe.steps) * static_cast<double>(counts.rows);
  if (may_follow_order && drawn > 0 && has_lengths_to_look_at(data, drawn))
    count_all_steps(recipe, data, counts);
  return counts;
}

BatchCounts BatchCounts::of_full_rows(const Recipe& recipe) {
  const BatchLimit limit = recipe.training_limit();
  // With no data to tell, records are pairs, which take the most memory.
  const bool has_labels =
      recipe.task == Task::dpo && recipe.post.preference_loss == PreferenceLoss::kto;
  const Index sequences =
      (recipe.task == Task::dpo || recipe.task == Task::reward) && !has_labels ? 2 : 1;
  const Index length = sequences * recipe.seq_len;
  const Index rows = recipe.global_batch;
  BatchCounts counts{rows,
                     {sequences * limit.rows, limit.rows * length, recipe.seq_len},
                     {sequences * rows, rows * length, recipe.seq_len},
                     length};
  if (limit.tokens > 0) {
    // Shorter rows would fill a micro-batch more closely, and be more.
    counts.largest.tokens = std::clamp(limit.tokens, length, rows * length);
    counts.largest.rows = std::min(sequences * rows, counts.largest.tokens);
  }
  set_count(counts, ceil_div(rows, limit.rows_of(length)));
  return counts;
}

BatchCounts BatchCounts::of_round(const Dataset& data, BatchLimit limit, Index count) {
  const Index row_tokens = data.largest_batch(1).tokens;
  Index most = 0;
  // Each section may end with a short one.
  for (const Dataset::Section& section : data.sections()) {
    most += ceil_div(section.rows, limit.rows_of(row_tokens));
  }
  most = std::min(most, count);
  const Index mean_rows = limit.rows_of(data.counts().tokens / data.rows());
  BatchSize each = data.largest_batch(limit);
  if (has_lengths_to_look_at(data, static_cast<double>(data.rows()))) {
    Index tokens = 1;
    for (Index next = 0; next < data.rows();) {
      const std::vector<Index> rows = data.group_from(next, limit);
      tokens = std::max(tokens, tokens_in(data, rows));
      next += std::ssize(rows);
    }
    lower_to(each, tokens);
  }
  BatchCounts counts{std::min(count * mean_rows, data.rows()),
                     each,
                     {most * each.rows, most * each.tokens, each.longest_row},
                     row_tokens};
  set_count(counts, most);
  return counts;
}

std::vector<std::string> BatchCounts::describe(const Recipe& recipe, const Layout& layout,
                                               double step_tokens) const {
  std::vector<std::string> lines;
  const Index limit = recipe.micro_batch_tokens;
  const double tokens = step_tokens / mean;
  if (limit > 0) {
    lines.push_back(fmt::format("micro-batches: {}{} in a step, of about {:.0f} tokens",
                                fewest < planned ? fmt::format("{} to ", fewest) : "", planned,
                                tokens));
    if (2 * step_tokens < static_cast<double>(limit)) {
      lines.back() += fmt::format(
          "; only a larger --global-batch than {} rows would fill --micro-batch-tokens {}",
          recipe.global_batch, limit);
    }
    if (row_tokens > limit) {
      lines.push_back(fmt::format(
          "rows have up to {} tokens; one that exceeds --micro-batch-tokens {} stays whole, in a "
          "micro-batch of its own",
          row_tokens, limit));
    }
  }
  const Index chunks = recipe.chunk_tokens > 0 ? ceil_div(largest.tokens, recipe.chunk_tokens) : 1;
  const Index most_busy = std::min<Index>(planned * chunks, layout.ranks);
  const Index row_ranks = layout.request.row_ranks.value_or(0);
  const Index busy =
      row_ranks == 0 ? most_busy
                     : std::min(planned, layout.ranks / row_ranks) * std::min(chunks, row_ranks);
  if (busy < most_busy) {
    lines.push_back(fmt::format(
        "hint: with --row-ranks {} only {} of the {} ranks have work; leave it out, and Lockstep "
        "chooses it",
        row_ranks, busy, layout.ranks));
  } else if (most_busy < layout.ranks) {
    lines.push_back(fmt::format(
        "hint: a step has {} for only {} of the {} ranks; to keep the others busy, raise "
        "--global-batch, make the micro-batches smaller, or cut them with {}--chunk-tokens",
        chunks > 1 ? "chunks" : "micro-batches", planned * chunks, layout.ranks,
        recipe.chunk_tokens > 0 ? "a smaller " : ""));
  }
  if (layout.has_gpu && chunks > 1 &&
      static_cast<double>(recipe.chunk_tokens) < few_tokens_for_gpu) {
    lines.push_back(
        fmt::format("hint: chunks of {} tokens leave a GPU mostly idle; in a new run, try "
                    "--chunk-tokens {:.0f}",
                    recipe.chunk_tokens, ample_tokens_for_gpu));
  }
  // More than a rank's share of a step would leave other ranks idle.
  const double better = std::min(ample_tokens_for_gpu, step_tokens / layout.ranks);
  if (layout.has_gpu && tokens < few_tokens_for_gpu && better >= 2 * tokens) {
    lines.push_back(fmt::format(
        "hint: micro-batches of about {:.0f} tokens leave a GPU mostly idle; in a new run, try "
        "--micro-batch-tokens {}",
        tokens, std::bit_ceil(static_cast<std::size_t>(better))));
  }
  return lines;
}

}  // namespace lockstep
