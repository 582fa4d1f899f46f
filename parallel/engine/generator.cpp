#include "parallel/engine/generator.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep {
namespace {

/// The prompts of one batch, on their way to their ends.
class Sequences {
 public:
  struct Sequence {
    Index number;
    std::vector<Token> tokens;
    Continuation added = {};
    bool is_cached = false;
  };

  Sequences(const Model& model, const GenerationSettings& settings)
      : model_(model), settings_(settings) {}

  void add(Index number, const std::vector<Token>& prompt) { all_.push_back({number, prompt}); }
  const std::vector<Sequence>& all() const { return all_; }

  /// Whole prompts go in one at a time, which bounds the memory of a pass. After that each pass
  /// takes one token of every sequence that goes on. It has no rows once all have ended.
  MicroBatch next_pass() {
    in_pass_.clear();
    for (Index place = 0; place < std::ssize(all_); ++place) {
      if (!goes_on(all_[place])) continue;
      if (!all_[place].is_cached) {
        in_pass_ = {place};
        break;
      }
      in_pass_.push_back(place);
    }
    MicroBatch batch;
    for (const Index place : in_pass_) {
      const Sequence& sequence = all_[place];
      const Index cached = sequence.is_cached ? std::ssize(sequence.tokens) - 1 : 0;
      batch.add_tokens(&sequence.tokens[cached], std::ssize(sequence.tokens) - cached,
                       sequence.number);
      batch.target_positions.push_back(batch.row_starts.back() - 1);
      batch.target_tokens.push_back(0);
      batch.cache_starts.push_back(static_cast<std::int32_t>(place * settings_.max_length));
      batch.sequences.push_back(static_cast<std::int32_t>(place));
      if (sequence.is_cached) batch.cached_lengths.push_back(static_cast<std::int32_t>(cached));
    }
    return batch;
  }

  void extend(std::span<const float> logits) {
    for (const Index place : in_pass_) {
      extend(all_[place], logits.first(model_.vocabulary));
      logits = logits.subspan(model_.vocabulary);
    }
  }

 private:
  bool goes_on(const Sequence& sequence) const {
    return !sequence.added.is_complete && !sequence.tokens.empty() &&
           std::ssize(sequence.added.tokens) < settings_.most_new_tokens &&
           std::ssize(sequence.tokens) < settings_.max_length;
  }

  void extend(Sequence& sequence, std::span<const float> logits) const {
    if (std::ranges::any_of(logits, [](float x) { return std::isnan(x); }) ||
        !std::isfinite(std::ranges::max(logits))) {
      throw Error(
          fmt::format("the logits that follow prompt {} are not finite", sequence.number + 1),
          ExitCode::diverged);
    }
    const RandomStream draws =
        RandomStream(settings_.seed).branch(for_sampling).branch(sequence.number);
    const Token token =
        settings_.sampling.choose(logits, draws.uniform(sequence.added.tokens.size()));
    sequence.added.is_complete = std::ranges::count(settings_.end_tokens, token) > 0;
    if (sequence.added.is_complete) return;
    sequence.added.tokens.push_back(token);
    sequence.tokens.push_back(token);
    sequence.is_cached = !model_.restarts_at(std::ssize(sequence.tokens));
  }

  const Model& model_;
  const GenerationSettings& settings_;
  std::vector<Sequence> all_;
  std::vector<Index> in_pass_;
};

}  // namespace

void GenerationSettings::widen(Workload& work) const {
  BatchSize& largest = work.largest;
  largest = {std::max(largest.rows, batch), std::max({largest.tokens, batch, max_length}),
             std::max(largest.longest_row, max_length)};
  work.cache_tokens = batch * max_length;
  work.cache_sequences = batch;
}

std::vector<Continuation> Generator::run_round(std::span<const std::vector<Token>> prompts,
                                               Index first,
                                               const std::function<void()>& between_passes) const {
  Sequences own(model_, settings_);
  const Index begin = world_.rank() * settings_.batch;
  for (Index i = begin; i < std::min(begin + settings_.batch, std::ssize(prompts)); ++i)
    own.add(first + i, prompts[i]);

  for (MicroBatch batch = own.next_pass(); world_.any(batch.targets() > 0);
       batch = own.next_pass()) {
    const std::vector<float> logits = engine_.infer(batch.targets() > 0 ? &batch : nullptr);
    world_.together([&] { own.extend(logits); });
    between_passes();
  }

  // Each comes from one rank and is zeros elsewhere: its length, how it ended, and its tokens.
  const Index width = 2 + std::min(settings_.most_new_tokens, settings_.max_length);
  std::vector<std::int64_t> words(prompts.size() * width);
  for (const Sequences::Sequence& sequence : own.all()) {
    std::int64_t* row = &words[(sequence.number - first) * width];
    row[0] = std::ssize(sequence.added.tokens);
    row[1] = sequence.added.is_complete ? 1 : 0;
    std::ranges::copy(sequence.added.tokens, row + 2);
  }
  world_.sum(words);
  std::vector<Continuation> all;
  for (auto row = words.begin(); row != words.end(); row += width) {
    all.push_back({std::vector<Token>(row + 2, row + 2 + row[0]), row[1] != 0});
  }
  return all;
}

}  // namespace lockstep
