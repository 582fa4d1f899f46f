#include "app/job/rollouts.hpp"

#include <cmath>

#include "io/checkpoint/manifest.hpp"
#include "model/core/random.hpp"
#include "model/objectives/advantages.hpp"

namespace lockstep {
namespace {

/// Such a row has no prompt to answer.
bool is_plain_text(const Dataset& data, const AnswerRow& row) {
  return row.prompt().size() == 1 && row.targets() > 0 &&
         (data.continues_text(row.example) ||
          data.example(row.example).labels.front() != no_target);
}

std::uint64_t hash_of_rewards(std::span<const Rewards::Scored> rewards) {
  std::string bytes;
  for (const Rewards::Scored& reward : rewards)
    bytes.append(reinterpret_cast<const char*>(&reward.total), sizeof reward.total);
  return checksum_of(bytes);
}

std::string lines_of_samples(const Dataset& data, const Inputs& inputs,
                             std::span<const AnsweredPrompt> answered,
                             const std::function<void(std::size_t, OrderedJson&)>& add_rewards) {
  std::string lines;
  for (std::size_t number = 0; number < answered.size(); ++number) {
    const auto& [example, prompt, answer] = answered[number];
    OrderedJson line{{"origin", data.origin(example)},
                     {"group", static_cast<Index>(number) / inputs.recipe.group_size + 1},
                     {"prompt", text_of_tokens(inputs, prompt, false)},
                     {"answer", text_of_answer(inputs, answer)},
                     {"answer_ids", answer.tokens},
                     {"complete", answer.is_complete}};
    add_rewards(number, line);
    // A path may hold bytes that JSON cannot.
    lines += line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }
  return lines;
}

}  // namespace

std::optional<std::uint64_t> Rollouts::key_of(const Dataset& data, const AnswerRow& row,
                                              Index place, Index step) const {
  // A mixture may give one example twice in a step, so a step's draws go by place.
  const RandomStream draws = RandomStream(recipe_.seed)
                                 .branch(for_sampling)
                                 .branch(step)
                                 .branch(step > 0 ? place : row.example);
  const bool is_chosen =
      step > 0 && draws.uniform(0) < recipe_.on_policy && !is_plain_text(data, row);
  return row.targets() == 0 || is_chosen ? std::optional(draws.bits(1)) : std::nullopt;
}

AnswerRow Rollouts::with_guidance(const AnswerRow& asked, const SampledAnswer* answer,
                                  bool is_text) const {
  AnswerRow row =
      answer == nullptr ? asked : AnswerRow::of(asked.prompt(), answer->tokens, asked.example);
  Guidance& guidance = row.guidance;
  if (recipe_.post.is_minillm()) {
    guidance.context_targets = {is_text ? static_cast<std::int32_t>(row.targets()) : 0};
    if (answer != nullptr) guidance.before = answer->drawn_log_probabilities;
    guidance.before.resize(row.targets());
  } else if (answer != nullptr && recipe_.task == Task::grpo) {
    guidance.sampled = answer->log_probabilities;
  }
  return row;
}

Index Rollouts::add_advantages(std::span<const Rewards::Scored> rewards,
                               std::vector<AnswerRow>& rows, GuidedRows& guided,
                               std::vector<double>& advantages, bool trains) const {
  for (auto rest = rewards; !rest.empty(); rest = rest.subspan(recipe_.group_size)) {
    std::vector<double> totals;
    for (const Rewards::Scored& reward : rest.first(recipe_.group_size)) {
      totals.push_back(reward.total);
      guided.figures.push_back({"reward", reward.total});
    }
    guided.figures.push_back({"reward_deviation", std::sqrt(Spread::of(totals).variance)});
    std::ranges::copy(group_advantages(totals), std::back_inserter(advantages));
  }
  guided.reward_hash = hash_of_rewards(rewards);

  // A step with no gradient at all still updates, as the optimizer's momentum goes on.
  const bool may_leave_out = !recipe_.post.needs_reference() && inputs_.model.balance_weight == 0;
  const bool keeps_first = !trains || std::ranges::count(advantages, 0.0) == std::ssize(advantages);
  std::vector<AnswerRow> kept;
  Index absent = 0;
  for (std::size_t number = 0; number < rows.size(); ++number) {
    AnswerRow& row = rows[number];
    if (may_leave_out && advantages[number] == 0 && !(number == 0 && keeps_first)) {
      absent += row.targets();
      continue;
    }
    row.guidance.advantages.assign(row.targets(), advantages[number]);
    kept.push_back(std::move(row));
  }
  rows = std::move(kept);
  return absent;
}

GuidedRows Rollouts::answer(const Dataset& data, std::span<const MicroBatch> batches, Index step) {
  const StepSampling& sampling = inputs_.sampling.value();
  const std::vector<AnswerRow> given = AnswerRow::all_of(batches);
  std::vector<SampleRequest> requests;
  std::vector<bool> is_asked;
  for (Index place = 0; const AnswerRow& row : given) {
    const std::optional<std::uint64_t> key = key_of(data, row, place++, step);
    is_asked.push_back(key.has_value());
    if (!key) continue;
    requests.push_back({{row.prompt().begin(), row.prompt().end()},
                        recipe_.group_size,
                        *key,
                        data.origin(row.example)});
  }
  const std::vector<SampledAnswer> answers = [&] {
    const Region region("sampling");
    return Sampler(world_, engine_, inputs_.model, sampling.settings).sample(requests);
  }();

  GuidedRows guided;
  std::vector<AnswerRow> rows;
  std::vector<AnsweredPrompt> answered;
  for (std::size_t place = 0; place < given.size(); ++place) {
    const AnswerRow& row = given[place];
    if (!is_asked[place]) rows.push_back(with_guidance(row, nullptr, is_plain_text(data, row)));
    for (Index number = 0; is_asked[place] && number < recipe_.group_size; ++number) {
      const SampledAnswer& answer = answers[answered.size()];
      answered.push_back({row.example, row.prompt(), answer});
      rows.push_back(with_guidance(row, &answer, false));
      guided.figures.push_back({"answer_tokens", static_cast<double>(answer.tokens.size())});
      guided.figures.push_back({"complete_share", answer.is_complete ? 1.0 : 0.0});
    }
  }

  std::vector<Rewards::Scored> rewards;
  std::vector<double> advantages;
  Index absent_targets = 0;
  if (recipe_.task == Task::grpo) {
    if (!judge_) judge_.emplace(world_, inputs_, engine_);
    rewards = judge_->reward(data, answered);
    absent_targets = add_advantages(rewards, rows, guided, advantages, step > 0);
  }
  guided.batches = cut_rows(rows, sampling.limit);
  guided.batches.front().guidance.absent_targets = absent_targets;

  const auto add_rewards = [&](std::size_t number, OrderedJson& line) {
    if (rewards.empty()) return;
    line["reward"] = rewards[number].total;
    for (std::size_t part = 0; part < rewards[number].parts.size(); ++part)
      line["rewards"][judge_.value().names()[part]] = rewards[number].parts[part];
    line["advantage"] = advantages[number];
  };
  world_.together([&] {
    if (world_.rank() == 0 && step > 0)
      guided.samples = lines_of_samples(data, inputs_, answered, add_rewards);
  });
  return guided;
}

std::vector<MicroBatch> cut_rows(std::span<const AnswerRow> rows, BatchLimit limit) {
  if (limit.tokens == 0) return join_rows(rows, cut_by_count(std::ssize(rows), limit.rows));
  std::vector<Index> lengths;
  lengths.reserve(rows.size());
  for (const AnswerRow& row : rows) lengths.push_back(std::ssize(row.ids));
  return join_rows(rows, cut_by_tokens(lengths, limit));
}

}  // namespace lockstep
