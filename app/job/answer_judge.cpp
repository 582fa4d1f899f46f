#include "app/job/answer_judge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>

#include "io/examples/wire_forms.hpp"

namespace lockstep {

Example AnswerJudge::row_to_score(const FrozenInput& judge, const AnsweredPrompt& answered,
                                  const RewardedAnswer& text) {
  const Index longest = judge.work.largest.value().longest_row;
  if (!judge.reads_text) {
    std::vector<Token> ids(answered.prompt.begin(), answered.prompt.end());
    ids.insert(ids.end(), answered.answer.tokens.begin(), answered.answer.tokens.end());
    if (std::ssize(ids) > longest) ids.erase(ids.begin(), ids.end() - longest);
    const Index length = std::ssize(ids);
    return {std::move(ids), {}, length};
  }
  const Inputs& source = *judge.source;
  if (!row_encoder_) {
    row_encoder_.emplace(source.recipe.format.encoding.tokenizer_in(source.model_folder),
                         source.model, longest);
  }
  const OrderedJson& prompt = text.item->at("prompt");
  const bool is_ids = prompt.is_array() && !prompt.empty() && prompt.front().is_number();
  return row_encoder_.value().encode(
      is_ids ? OrderedJson(text_of_tokens(inputs_, answered.prompt, true)) : prompt, text.text);
}

std::vector<double> AnswerJudge::model_scores(const Dataset& data,
                                              std::span<const AnsweredPrompt> answered,
                                              std::span<const RewardedAnswer> texts) {
  const FrozenInput* judge = inputs_.frozen_model(ModelRole::reward_model);
  if (judge == nullptr) return {};
  std::vector<Example> rows;
  world_.together([&] {
    for (std::size_t number = 0; number < texts.size(); ++number) {
      in_context("--reward-model: " + data.origin(answered[number].example),
                 [&] { rows.push_back(row_to_score(*judge, answered[number], texts[number])); });
    }
  });
  wire::unpack(world_.broadcast(wire::pack(std::exchange(rows, {})), 0), rows);

  std::vector<Index> lengths;
  lengths.reserve(rows.size());
  for (const Example& row : rows) lengths.push_back(std::ssize(row.ids));
  const BatchSize largest = judge->work.largest.value();
  std::vector<MicroBatch> batches;
  Index next = 0;
  for (const Index size :
       cut_by_tokens(lengths, BatchLimit::in_tokens(largest.tokens, largest.rows))) {
    MicroBatch& batch = batches.emplace_back();
    for (const Index end = next + size; next < end; ++next)
      batch.add_labelled_row(rows[next].ids.data(), lengths[next], rows[next].first_length, 0,
                             next);
  }
  std::vector<double> scores;
  for (const std::vector<float>& own :
       engine_.score_targets(ModelRole::reward_model, batches, *judge->model->objective)) {
    scores.insert(scores.end(), own.begin(), own.end());
  }
  for (std::size_t number = 0; number < scores.size(); ++number) {
    if (std::isfinite(scores[number])) continue;
    throw AgreedError(fmt::format("--reward-model: its score for an answer to {} is not finite",
                                  data.origin(answered[number].example)),
                      ExitCode::bad_input);
  }
  return scores;
}

std::vector<Rewards::Scored> AnswerJudge::reward(const Dataset& data,
                                                 std::span<const AnsweredPrompt> answered) {
  const Region region("rewards");
  const bool leads = world_.rank() == 0;
  std::map<Index, OrderedJson> items;
  std::vector<RewardedAnswer> texts;
  world_.together([&] {
    for (const auto& [example, prompt, answer] : leads ? answered : answered.first(0)) {
      if (!items.contains(example)) items[example] = OrderedJson::parse(data.record(example));
      texts.push_back(
          {&items[example], text_of_answer(inputs_, answer), answer.tokens, answer.is_complete});
    }
  });
  const std::vector<double> of_model = model_scores(data, answered, texts);
  std::vector<Rewards::Scored> rewards(answered.size());
  world_.together([&] {
    if (leads) rewards = rewards_.score(texts, of_model);
  });

  // A sum of bit patterns with zeros is exact.
  std::vector<std::int64_t> totals(rewards.size());
  for (std::size_t i = 0; leads && i < rewards.size(); ++i)
    totals[i] = bits_as<std::int64_t>(rewards[i].total);
  world_.sum(totals);
  for (std::size_t i = 0; i < rewards.size(); ++i) rewards[i].total = bits_as<double>(totals[i]);
  return rewards;
}

void require_rewardable_records(const Inputs& inputs) {
  if (inputs.recipe.task != Task::grpo) return;
  const Rewards rewards(inputs.recipe);
  rewards.require_rewardable(inputs.data);
  if (inputs.eval_data) rewards.require_rewardable(*inputs.eval_data);
}

std::string text_of_tokens(const Inputs& inputs, std::span<const Token> ids, bool skips_special) {
  const std::optional<TextEncoder>& encoder = inputs.sampling.value().encoder;
  return encoder ? encoder->decode(ids, skips_special) : fmt::to_string(fmt::join(ids, " "));
}

std::string text_of_answer(const Inputs& inputs, const SampledAnswer& answer) {
  const std::size_t kept = answer.tokens.size() - (answer.is_complete ? 1 : 0);
  return text_of_tokens(inputs, std::span(answer.tokens).first(kept), true);
}

}  // namespace lockstep
