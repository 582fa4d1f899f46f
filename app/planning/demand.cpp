#include "app/planning/demand.hpp"

#include <algorithm>

#include "app/planning/batch_counts.hpp"

namespace lockstep {
namespace {

PassLoad mean_pass_of_mixture(const Model& model, double rows, const Dataset& data) {
  double examples = 0;
  double tokens = 0;
  double targets = 0;
  for (Index number = 0; number < data.mixture()->sources(); ++number) {
    const Dataset::Section& source = data.sections()[number];
    const double passes = rows * data.mixture()->share(number) / static_cast<double>(source.rows);
    examples += passes * static_cast<double>(source.examples);
    tokens += passes * static_cast<double>(source.counts.value().tokens);
    targets += passes * static_cast<double>(source.counts.value().targets);
  }
  return PassLoad::of_rows(model, examples, tokens, targets);
}

PassLoad mean_pass_of(const Recipe& recipe, const Model& model, double rows, const Dataset* data) {
  if (data == nullptr) {
    const auto length = static_cast<double>(recipe.seq_len);
    const double row_targets = has_classifier_head(recipe.task) ? 1 : length - 1;
    return PassLoad::of_rows(model, rows, rows * length, rows * row_targets);
  }
  if (data->mixture() != nullptr) return mean_pass_of_mixture(model, rows, *data);
  const auto share = [&](Index total) {
    return static_cast<double>(total) * rows / static_cast<double>(data->rows());
  };
  return PassLoad::of_rows(model, share(data->examples()), share(data->counts().tokens),
                           share(data->counts().targets));
}

/// The host memory of a step's micro-batches, or a round's. Their vectors may be twice as long as
/// their contents.
Index bytes_of_batches(const BatchCounts& counts) {
  constexpr Index numbers_of_token = 3;
  constexpr Index numbers_of_row = 4;
  // Its own size, the least that its vectors allocate, its loss, its place in the deal, and the
  // record of its lane when the planner tries a whole step in one wave.
  constexpr Index batch_bytes = 768;
  const Index numbers =
      numbers_of_token * counts.together.tokens + numbers_of_row * counts.together.rows;
  return counts.most * batch_bytes + 2 * numbers * Index{sizeof(Token)};
}

/// The rows of such a step are not the data's, and every answer may reach its limit.
void add_sampling(const Recipe& recipe, const StepSampling& sampling, Demand& demand) {
  const GenerationSettings& settings = sampling.settings;
  const double data_rows = std::max(demand.mean_pass.rows, 1.0);
  const auto longest = static_cast<double>(settings.max_length);
  const auto new_tokens = std::min(static_cast<double>(settings.most_new_tokens), longest - 1);
  const double prompt = std::min((demand.mean_pass.tokens - demand.mean_pass.targets) / data_rows,
                                 longest - new_tokens);
  const double share = recipe.task == Task::grpo ? 1 : recipe.on_policy;
  const double answer = share * new_tokens + (1 - share) * demand.mean_pass.targets / data_rows;
  const auto batches_of = [&](Index length) {
    return ceil_div(sampling.answers, sampling.limit.rows_of(length));
  };

  Workload& work = demand.work;
  work.largest = sampling.largest_batch();
  work.ranked_tokens.clear();
  work.most_micro_batches = batches_of(settings.max_length);
  settings.widen_for_sampling(work);
  demand.follows_order = false;
  demand.notes.clear();
  demand.micro_batches = batches_of(std::llround(prompt + answer));
  const double rows =
      static_cast<double>(sampling.answers) / static_cast<double>(demand.micro_batches);
  demand.mean_pass = PassLoad::of_rows(work.model, rows, rows * (prompt + answer), rows * answer);
  demand.mean_pass.sampled_tokens = rows * share * new_tokens;
  // Each token is in a few rows and micro-batches, with its guidance and as text.
  constexpr Index bytes_of_token = 96;
  demand.data_bytes += sampling.answers * settings.max_length * bytes_of_token +
                       2 * (settings.batch + 8) * work.model.vocabulary * Index{sizeof(float)};
}

}  // namespace

Demand Demand::of(const Recipe& recipe, const Model& model, bool trains, const Layout& layout,
                  const Dataset* data, const Dataset* eval_data, bool may_follow_order) {
  const auto round_of = [&](const Dataset& evaluated) {
    return BatchCounts::of_round(evaluated, recipe.evaluation_limit(*model.objective),
                                 evaluation_round(layout.ranks));
  };
  const BatchCounts counts = data == nullptr ? BatchCounts::of_full_rows(recipe)
                             : trains        ? BatchCounts::of_step(recipe, *data, may_follow_order)
                                             : round_of(*data);
  BatchSize largest = counts.largest;
  // A step holds the next one's micro-batches too, and so does an evaluation between two steps.
  const Index step_bytes = bytes_of_batches(counts);
  Index other_bytes = trains ? step_bytes : 0;
  if (eval_data != nullptr) {
    const BatchCounts round = round_of(*eval_data);
    const BatchSize other = round.largest;
    largest = {std::max(largest.rows, other.rows), std::max(largest.tokens, other.tokens),
               std::max(largest.longest_row, other.longest_row)};
    other_bytes = std::max(other_bytes, bytes_of_batches(round));
  }

  Index data_bytes = step_bytes + other_bytes;
  for (const Dataset* each : {data, eval_data}) {
    if (each != nullptr) data_bytes += each->bytes();
  }
  const auto rows = static_cast<double>(counts.rows);
  const double step_tokens = mean_pass_of(recipe, model, rows, data).tokens;
  Workload work{model, recipe.precision, largest,
                trains ? std::optional(recipe.optimization()) : std::nullopt,
                layout.has_gpu ? gpu_back_end() : BackEnd::cpu};
  work.ranked_tokens = counts.ranked_tokens;
  work.most_micro_batches = counts.most;
  work.chunk_tokens = recipe.chunk_tokens;
  return {work,
          counts.planned,
          data_bytes,
          mean_pass_of(recipe, model, rows / static_cast<double>(counts.planned), data),
          recipe.steps,
          data != nullptr ? ceil_div(data->rows(), recipe.global_batch) : 1,
          recipe.micro_batch_option(),
          trains ? counts.describe(recipe, layout, step_tokens) : std::vector<std::string>{},
          !counts.ranked_tokens.empty()};
}

Demand Demand::without_rows(const Recipe& recipe, const Model& model, const Layout& layout) {
  return {
      {model, recipe.precision, {}, std::nullopt, layout.has_gpu ? gpu_back_end() : BackEnd::cpu},
      1,
      0};
}

void Demand::add_post_training(const Recipe& recipe, const std::vector<FrozenInput>& frozen,
                               const std::optional<StepSampling>& sampling) {
  for (const FrozenInput& model : frozen) work.frozen.push_back(model.work);
  if (sampling) return add_sampling(recipe, *sampling, *this);
  if (!is_post_training(recipe.task)) return;
  // Every rank gets each target's log-probability, and holds the rows a second time meanwhile.
  constexpr Index bytes_of_token = 48;
  data_bytes +=
      std::max(micro_batches, work.most_micro_batches) * work.largest.tokens * bytes_of_token;
  if (recipe.task != Task::dpo || recipe.post.preference_loss != PreferenceLoss::kto) return;
  // The baseline's rows join one row's prompt to another's answer.
  BatchSize& largest = work.largest;
  largest.longest_row = std::min(recipe.seq_len, 2 * largest.longest_row);
  largest.tokens = std::max(largest.tokens, largest.longest_row);
}

void Demand::add_generation(const GenerationSettings& settings) {
  settings.widen(work);
  // A pass's logits come to the host, and the candidates of one row take up to eight times its
  // size.
  data_bytes += (settings.batch + 8) * work.model.vocabulary * Index{sizeof(float)};
}

}  // namespace lockstep
