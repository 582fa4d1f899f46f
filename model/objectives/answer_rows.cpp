#include "model/objectives/answer_rows.hpp"

#include <algorithm>

namespace lockstep {
namespace {

template <class Value>
void append_all(const std::vector<Value>& more, std::vector<Value>& all) {
  all.insert(all.end(), more.begin(), more.end());
}

std::pair<Index, Index> bounds_of_answer(const std::vector<Token>& labels) {
  Index end = std::ssize(labels);
  while (end > 0 && labels[end - 1] == no_target) --end;
  if (end == 0) return {std::ssize(labels), std::ssize(labels)};
  Index begin = end;
  while (begin > 0 && labels[begin - 1] != no_target) --begin;
  return {begin, end};
}

}  // namespace

std::vector<AnswerRow> AnswerRow::all_of(std::span<const MicroBatch> batches) {
  std::vector<AnswerRow> rows;
  for (const MicroBatch& batch : batches) {
    std::vector<Token> labels(batch.tokens.size(), no_target);
    for (Index target = 0; target < batch.targets(); ++target)
      labels[batch.target_positions[target] + 1] = batch.target_tokens[target];
    for (std::size_t row = 0; row < batch.examples.size(); ++row) {
      const Index first = batch.row_starts[row];
      const Index end = batch.row_starts[row + 1];
      rows.push_back({{batch.tokens.begin() + first, batch.tokens.begin() + end},
                      {labels.begin() + first, labels.begin() + end},
                      batch.examples[row]});
    }
  }
  return rows;
}

AnswerRow AnswerRow::of(std::span<const Token> prompt, std::span<const Token> answer,
                        Index example) {
  AnswerRow row{{prompt.begin(), prompt.end()}, std::vector(prompt.size(), no_target), example};
  row.ids.insert(row.ids.end(), answer.begin(), answer.end());
  row.labels.insert(row.labels.end(), answer.begin(), answer.end());
  return row;
}

Index AnswerRow::targets() const {
  return std::ssize(labels) - std::ranges::count(labels, no_target);
}

std::span<const Token> AnswerRow::prompt() const {
  return std::span(ids).first(bounds_of_answer(labels).first);
}

std::span<const Token> AnswerRow::answer() const {
  const auto [begin, end] = bounds_of_answer(labels);
  return std::span(ids).subspan(begin, end - begin);
}

std::vector<MicroBatch> join_rows(std::span<const AnswerRow> rows, std::span<const Index> sizes) {
  std::vector<MicroBatch> batches;
  for (const Index size : sizes) {
    MicroBatch& batch = batches.emplace_back();
    Guidance& all = batch.guidance;
    for (const AnswerRow& row : rows.first(size)) {
      batch.add_row(row.ids.data(), row.labels.data(), std::ssize(row.ids), row.example);
      append_all(row.guidance.sampled, all.sampled);
      append_all(row.guidance.before, all.before);
      append_all(row.guidance.advantages, all.advantages);
      append_all(row.guidance.context_targets, all.context_targets);
    }
    rows = rows.subspan(size);
  }
  return batches;
}

void add_chosen_prompts(std::span<MicroBatch> step) {
  double pairs = 0;
  double chosen_targets = 0;
  for (MicroBatch& batch : step) {
    std::vector<AnswerRow> rows = AnswerRow::all_of({&batch, 1});
    for (std::size_t number = 0; number < rows.size(); ++number) {
      AnswerRow& row = rows[number];
      const Index prompt = number % 2 == 0 ? std::ssize(row.prompt()) : 1;
      std::copy(row.ids.begin() + 1, row.ids.begin() + prompt, row.labels.begin() + 1);
      row.guidance.context_targets = {static_cast<std::int32_t>(prompt - 1)};
      if (number % 2 > 0) continue;
      ++pairs;
      chosen_targets += static_cast<double>(row.targets());
    }
    MicroBatch joined = join_rows(rows, std::vector{std::ssize(rows)}).front();
    batch.target_positions = std::move(joined.target_positions);
    batch.target_tokens = std::move(joined.target_tokens);
    batch.guidance = std::move(joined.guidance);
  }
  for (MicroBatch& batch : step) batch.guidance.text_weight = pairs / chosen_targets;
}

std::vector<AnswerRow> mismatched_rows(std::span<const AnswerRow> rows, Index distance,
                                       Index max_length) {
  const Index count = std::ssize(rows);
  std::vector<AnswerRow> mismatched;
  for (Index number = 0; count > distance && number < count; ++number) {
    const std::span<const Token> prompt = rows[number].prompt();
    const std::span<const Token> answer = rows[(number + count - distance) % count].answer();
    const Index kept = std::min(std::ssize(answer), max_length - std::ssize(prompt));
    mismatched.push_back(AnswerRow::of(prompt, answer.first(kept), rows[number].example));
  }
  return mismatched;
}

}  // namespace lockstep
