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

}  // namespace

BatchCounts BatchCounts::of_step(const Recipe& recipe, const Dataset& data) {
  const BatchLimit limit = recipe.training_limit();
  BatchCounts counts{std::min(recipe.global_batch, data.rows()), data.largest_batch(limit),
                     data.largest_batch(recipe.global_batch), data.largest_batch(1).tokens};
  set_count(counts, ceil_div(counts.rows, limit.rows_of(counts.row_tokens)));
  if (data.group_size(limit)) return counts;
  const std::vector<Index> sampled = sampled_counts(recipe, data);
  counts.fewest = std::ranges::min(sampled);
  counts.planned = std::ranges::max(sampled);
  counts.mean = static_cast<double>(std::reduce(sampled.begin(), sampled.end())) /
                static_cast<double>(sampled.size());
  return counts;
}

BatchCounts BatchCounts::of_full_rows(const Recipe& recipe) {
  const BatchLimit limit = recipe.training_limit();
  const Index length = recipe.seq_len;
  const Index rows = recipe.global_batch;
  BatchCounts counts{
      rows, {limit.rows, limit.rows * length, length}, {rows, rows * length, length}, length};
  if (limit.tokens > 0) {
    // Shorter rows would fill a micro-batch more closely, and be more.
    counts.largest.tokens = std::clamp(limit.tokens, length, rows * length);
    counts.largest.rows = std::min(rows, counts.largest.tokens);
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
  const BatchSize each = data.largest_batch(limit);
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
  if (planned < layout.ranks) {
    lines.push_back(fmt::format(
        "hint: a step has micro-batches for only {} of the {} ranks; to keep the others busy, "
        "raise --global-batch or make the micro-batches smaller",
        planned, layout.ranks));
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
