#include "io/examples/example_source.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>

#include "model/core/errors.hpp"

namespace lockstep {

void DatasetCounts::add(const ExampleFacts& facts, Index weight) {
  tokens += weight * facts.length;
  targets += weight * facts.targets;
  longest_row = std::max(longest_row, facts.length - facts.shorter_row);
  if (facts.was_cut) cut_rows += weight;
  if (facts.prompt_was_cut) cut_prompts += weight;
  if (facts.continues_text) further_rows += weight;
  if (facts.targets == 0) (facts.is_prompt ? prompts : rows_without_target) += weight;
  if (!is_estimated) return;
  // Exact facts may take more out of an estimate than it holds.
  for (Index* count : {&tokens, &targets}) *count = std::max<Index>(*count, 1);
  for (Index* count : {&cut_rows, &cut_prompts, &rows_without_target})
    *count = std::max<Index>(*count, 0);
}

void DatasetCounts::add(const DatasetCounts& more) {
  if (rows_without_target == 0) first_without_target = more.first_without_target;
  tokens += more.tokens;
  targets += more.targets;
  longest_row = std::max(longest_row, more.longest_row);
  cut_rows += more.cut_rows;
  cut_prompts += more.cut_prompts;
  rows_without_target += more.rows_without_target;
  further_rows += more.further_rows;
  is_estimated = is_estimated || more.is_estimated;
  for (const auto& [reason, records] : more.left_out) left_out[reason] += records;
  prompts += more.prompts;
  first_left_out.insert(more.first_left_out.begin(), more.first_left_out.end());
}

void SeenFeedback::add(const SeenFeedback& other) {
  if (kind == Feedback::none) *this = other;
  if (other.kind == Feedback::none || other.kind == kind) return;
  const auto name_of = [](Feedback each) {
    if (each == Feedback::pairs) return "a pair of answers";
    return each == Feedback::labels ? "one answer with a label" : "one answer with a score";
  };
  throw InputError(fmt::format("{}: expected {} as in {}, found {}; a run takes one kind",
                               other.origin, name_of(kind), origin, name_of(other.kind)));
}

ExampleFacts SourceSummary::add(Example& example, const ExampleRules& rules, bool was_cut,
                                const std::string& origin, bool continues_text) {
  ExampleFacts facts = in_context(origin, [&] { return rules.cut(example); });
  facts.was_cut |= was_cut;
  facts.continues_text = continues_text;
  if (facts.targets == 0 && counts.rows_without_target == 0) counts.first_without_target = origin;
  counts.add(facts);
  for (const std::vector<Token>* tokens : {&example.ids, &example.labels}) {
    fingerprint = hash_of_tokens(*tokens, fingerprint);
  }
  if (rules.classifies && example.label != no_target) {
    fingerprint = hash_with(fingerprint + example.first_length, labels.at(example.label).name);
  }
  return facts;
}

std::uint64_t hash_with(std::uint64_t hash, std::string_view bytes) {
  return XXH64(bytes.data(), bytes.size(), hash);
}

std::uint64_t hash_of_tokens(std::span<const Token> tokens, std::uint64_t hash) {
  return XXH64(tokens.data(), tokens.size_bytes(), hash);
}

}  // namespace lockstep
