// How a dataset's rows become micro-batches, and how large those can be.
#include <algorithm>

#include "io/data/dataset.hpp"
#include "io/data/packing.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// If the mean row has this share of the longest one's tokens, a step's rows all count as that
/// long. Its micro-batches lose little by it, and nearly all have one shape.
constexpr double nearly_full_share = 0.875;

/// A template's generation block may end before its last line end.
bool ends_with_answer(std::span<const Token> labels) {
  return labels.size() > 1 && labels.front() == no_target &&
         std::ranges::any_of(labels.last(2), [](Token label) { return label != no_target; });
}

bool fills(const MicroBatch& batch, BatchSize largest) {
  const BatchSize size = batch.size();
  return largest.has_equal_rows() && size.rows == largest.rows && size.tokens == largest.tokens;
}

}  // namespace

Index Dataset::tokens_of(Index row) const {
  const auto closed = [&](Index length) {
    return length + (closing_ && length < closing_->second ? 1 : 0);
  };
  if (feedback() == Feedback::pairs) {
    const auto [part, own] = locate(row);
    const ExampleFacts pair = part->source->facts(own);
    return closed(pair.shorter_row) + closed(pair.length - pair.shorter_row);
  }
  Index tokens = 0;
  for (const Index number : examples_of(row)) {
    const auto [part, own] = locate(number);
    tokens += closed(part->source->length(own));
  }
  return tokens;
}

double Dataset::mean_row_tokens() const {
  if (!mixture_) return static_cast<double>(counts_.tokens) / static_cast<double>(rows());
  double tokens = 0;
  for (Index number = 0; number < mixture_->sources(); ++number) {
    const Section& source = sections_[number];
    tokens += mixture_->share(number) * static_cast<double>(source.counts.value().tokens) /
              static_cast<double>(source.rows);
  }
  return tokens;
}

BatchSize Dataset::largest_row() const {
  const Index added = closing_ ? 1 : 0;
  const Index longest =
      closing_ ? std::min(counts_.longest_row + 1, closing_->second) : counts_.longest_row;
  if (feedback() == Feedback::pairs) return {2, 2 * longest, longest};
  Index most_examples = 1;
  Index most_tokens = 0;
  for (const Section& section : sections_) {
    if (const Packing* packing = section.packing.get()) {
      most_examples = std::max(most_examples, packing->most_examples);
      most_tokens = std::max(most_tokens, packing->most_tokens + added * packing->most_examples);
    } else {
      most_tokens = std::max(most_tokens, longest);
    }
  }
  return {most_examples, most_tokens, longest};
}

std::optional<Index> Dataset::group_size(BatchLimit limit) const {
  const Index most_rows = std::clamp<Index>(rows(), 1, limit.rows);
  if (limit.tokens == 0) return most_rows;
  const Index row_tokens = largest_row().tokens;
  const Index fitting = std::min(limit.rows_of(row_tokens), most_rows);
  if (fitting == most_rows) return fitting;
  if (!limit.is_of_step) {
    // Only where the lengths would give the same, so that a file is cut as it would be alone.
    const bool are_equal = !counts_.is_estimated && counts_.tokens == rows() * row_tokens;
    return are_equal ? std::optional(fitting) : std::nullopt;
  }
  if (mean_row_tokens() < nearly_full_share * static_cast<double>(row_tokens)) return std::nullopt;
  return ceil_div(most_rows, ceil_div(most_rows, fitting));
}

std::vector<Index> Dataset::cut(std::span<const Index> rows, BatchLimit limit) const {
  if (const std::optional<Index> size = group_size(limit)) {
    return limit.is_of_step ? cut_by_count_evenly(std::ssize(rows), size.value())
                            : cut_by_count(std::ssize(rows), size.value());
  }
  std::vector<Index> lengths(rows.size());
  std::ranges::transform(rows, lengths.begin(), [&](Index row) { return tokens_of(row); });
  return cut_by_tokens(lengths, limit);
}

std::vector<Index> Dataset::group_from(Index first, BatchLimit limit) const {
  const Section& section = sections_[section_of(first)];
  std::vector<Index> group;
  Index tokens = 0;
  for (Index row = first; row < section.first_row + section.rows; ++row) {
    if (limit.tokens > 0) tokens += tokens_of(row);
    if (!limit.holds(row - first + 1, tokens)) break;
    group.push_back(row);
  }
  return group;
}

BatchSize Dataset::largest_batch(BatchLimit limit) const {
  const BatchSize row = largest_row();
  if (const std::optional<Index> size = group_size(limit)) {
    return {size.value() * row.rows, size.value() * row.tokens, row.longest_row};
  }
  const Index tokens = std::max(limit.tokens, row.tokens);
  return {std::min(std::min(limit.rows, rows()) * row.rows, tokens), tokens, row.longest_row};
}

void Dataset::add_rows_of(Index number, MicroBatch& batch) const {
  for (Example& row : sequences(number)) {
    std::vector<Token>& ids = row.ids;
    if (ids.empty()) return;
    if (closing_ && std::ssize(ids) < closing_->second && ids.back() != closing_->first &&
        ends_with_answer(row.labels)) {
      ids.push_back(closing_->first);
      row.labels.push_back(closing_->first);
    }
    if (row.label != no_target || row.labels.empty()) {
      const Token label = row.label == no_target ? 0 : row.label;
      batch.add_labelled_row(ids.data(), std::ssize(ids), row.first_length, label, number);
    } else if (count_targets(row) > 0 || is_prompt(number)) {
      batch.add_row(ids.data(), row.labels.data(), std::ssize(ids), number);
    }
    if (feedback() != Feedback::none) batch.row_values.push_back(remarks(number).value().value);
  }
}

std::vector<MicroBatch> Dataset::micro_batches(std::span<const Index> rows,
                                               BatchLimit limit) const {
  const BatchSize largest = largest_batch(limit);
  std::vector<MicroBatch> batches;
  try {
    Index first = 0;
    for (const Index size : cut(rows, limit)) {
      MicroBatch batch;
      for (const Index row : rows.subspan(first, size)) {
        for (const Index number : examples_of(row)) add_rows_of(number, batch);
      }
      first += size;
      batch.is_full = fills(batch, largest);
      if (!batch.examples.empty()) batches.push_back(std::move(batch));
    }
  } catch (const InputError&) {
    require_unchanged_files(rows);  // The better explanation.
    throw;
  }
  require_unchanged_files(rows);
  return batches;
}

}  // namespace lockstep
