#include "app/job/guide.hpp"

#include <fmt/core.h>

#include "model/objectives/advantages.hpp"

namespace lockstep {

GuidedRows Guide::prepare(const Dataset& data, std::vector<MicroBatch> batches, Index step) {
  if (batches.empty()) return {};
  const Region region("guidance");
  const PostTraining& post = recipe_.post;
  const std::optional<std::uint64_t> dropout_key = batches.front().dropout_key;
  require_known_tokens(data, batches);
  GuidedRows guided =
      recipe_.samples() ? rollouts_.answer(data, batches, step) : GuidedRows{std::move(batches)};
  const std::span<MicroBatch> all(guided.batches);
  const auto ask = [&](ModelRole role, std::vector<float> Guidance::*field) {
    std::vector<std::vector<float>> values = log_probabilities(role, all);
    for (std::size_t i = 0; i < all.size(); ++i) all[i].guidance.*field = std::move(values[i]);
  };

  if (post.needs_reference()) ask(ModelRole::reference, &Guidance::reference);
  // The sampler's own values are the trainer's only on some kernels.
  if (step > 0 && recipe_.updates_per_sampling > 1) ask(ModelRole::policy, &Guidance::before);
  if (post.is_minillm()) {
    if (step > 0) ask(ModelRole::policy, &Guidance::sampled);
    guide_minillm(all, step > 0);
  }
  if (post.task == Task::dpo && post.preference_loss == PreferenceLoss::orpo)
    add_chosen_prompts(all);
  if (post.task == Task::dpo && post.preference_loss == PreferenceLoss::kto) {
    const double baseline = kto_baseline(all);
    for (MicroBatch& batch : all) batch.guidance.baseline = baseline;
  }
  for (MicroBatch& batch : all) batch.dropout_key = dropout_key;
  return guided;
}

std::vector<std::vector<float>> Guide::log_probabilities(ModelRole role,
                                                         std::span<const MicroBatch> batches) {
  std::vector<MicroBatch> without_dropout(batches.begin(), batches.end());
  for (MicroBatch& batch : without_dropout) batch.dropout_key.reset();
  return engine_.score_targets(role, without_dropout,
                               *log_probability_objective(recipe_.post.temperature));
}

// Text cannot give the ids that pad a student's table, but records of tokens can.
void Guide::require_known_tokens(const Dataset& data, std::span<const MicroBatch> batches) const {
  const FrozenInput* teacher = inputs_.frozen_model(ModelRole::teacher);
  if (teacher == nullptr || teacher->model->vocabulary >= inputs_.model.vocabulary) return;
  for (const AnswerRow& row : AnswerRow::all_of(batches)) {
    if (std::ranges::max(row.ids) < teacher->model->vocabulary) continue;
    throw AgreedError(fmt::format("{}: token id {} is outside the teacher's vocabulary of 0 to {}",
                                  data.origin(row.example), std::ranges::max(row.ids),
                                  teacher->model->vocabulary - 1),
                      ExitCode::bad_input);
  }
}

double Guide::kto_baseline(std::span<const MicroBatch> batches) {
  const std::vector<AnswerRow> rows =
      mismatched_rows(AnswerRow::all_of(batches), recipe_.post.feedback == Feedback::pairs ? 2 : 1,
                      recipe_.seq_len);
  if (rows.empty()) return 0;
  BatchLimit limit = BatchLimit::in_tokens(1, 1);
  for (const MicroBatch& batch : batches) {
    limit.tokens = std::max(limit.tokens, batch.size().tokens);
    limit.rows = std::max(limit.rows, batch.size().rows);
  }
  const std::vector<MicroBatch> mismatched = cut_rows(rows, limit);
  const std::vector<std::vector<float>> own = log_probabilities(ModelRole::policy, mismatched);
  const std::vector<std::vector<float>> other = log_probabilities(ModelRole::reference, mismatched);
  double sum = 0;
  for (std::size_t number = 0; number < own.size(); ++number) {
    for (std::size_t i = 0; i < own[number].size(); ++i)
      sum += double{own[number][i]} - other[number][i];
  }
  return std::max(sum / static_cast<double>(rows.size()), 0.0);
}

// An evaluation measures the divergence, and leaves out the policy gradient.
void Guide::guide_minillm(std::span<MicroBatch> batches, bool trains) {
  weigh_plain_text(batches, recipe_.post.text_weight);
  if (!trains) return;
  add_minillm_advantages(batches, log_probabilities(ModelRole::teacher, batches),
                         recipe_.post.discount);
}

}  // namespace lockstep
