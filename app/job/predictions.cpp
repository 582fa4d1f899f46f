#include "app/job/predictions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/objectives/class_logits.hpp"

namespace lockstep {
namespace {

void require_finite_outputs(std::span<const float> outputs, const Dataset& data, Index example) {
  if (std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); })) return;
  throw AgreedError(fmt::format("{}: the model's output is not finite", data.origin(example)),
                    ExitCode::diverged);
}

}  // namespace

Predictions::Predictions(Job& job, const Dataset& data)
    : job_(job), data_(data), classes_(classifier_labels(job.inputs().config)) {
  const Inputs& inputs = job.inputs();
  for (const TensorSpec& tensor : inputs.model.tensors) {
    if (!tensor.may_be_new || has_adapter_name(tensor) || inputs.holds(tensor)) continue;
    throw InputError(fmt::format("--predictions: {} has no trained {}, so they would be random",
                                 inputs.origin(), tensor.name));
  }
}

void Predictions::classify(std::span<const MicroBatch> batches, Tally& tally,
                           std::span<Tally* const> subtotals) {
  const Index classes = std::ssize(classes_);
  const std::vector<std::vector<float>> all =
      job_.engine().score_targets(ModelRole::policy, batches, *class_logits_objective(classes));
  for (std::size_t number = 0; number < batches.size(); ++number) {
    for (Index row = 0; const Index example : batches[number].examples) {
      const auto logits = std::span(all[number]).subspan(classes * row++, classes);
      require_finite_outputs(logits, data_, example);
      const Token label = data_.label_of(example);
      if (job_.leads()) add(example, class_fields(logits, label));
      if (label == no_target) continue;
      for (Tally* sums : {&tally, subtotals[number]}) {
        add_classified_row(logits, label, *sums);
        sums->add("targets", 1);
      }
    }
  }
}

nlohmann::ordered_json Predictions::class_fields(std::span<const float> logits, Token label) const {
  const auto highest = std::ranges::max_element(logits);
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(),
                         [&](double logit) { return std::exp(logit - *highest); });
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  nlohmann::ordered_json fields{{"prediction", classes_[highest - logits.begin()]}};
  if (label != no_target) fields["label"] = classes_[label];
  // The object's own insertion would search all earlier names.
  auto& probabilities = (fields["probabilities"] = nlohmann::ordered_json::object())
                            .get_ref<nlohmann::ordered_json::object_t&>();
  for (std::size_t i = 0; i < weights.size(); ++i)
    probabilities.emplace_back(classes_[i], weights[i] / sum);
  return fields;
}

void Predictions::score(std::span<const MicroBatch> batches) {
  const std::vector<std::vector<float>> all =
      job_.engine().score_targets(ModelRole::policy, batches, *output_objective());
  const std::size_t rows = data_.feedback() == Feedback::pairs ? 2 : 1;
  for (std::size_t number = 0; number < batches.size(); ++number) {
    for (std::size_t row = 0; row < all[number].size(); row += rows) {
      const Index example = batches[number].examples[row];
      const auto scores = std::span(all[number]).subspan(row, rows);
      require_finite_outputs(scores, data_, example);
      if (!job_.leads()) continue;
      if (rows == 2) {
        add(example, {{"chosen_score", scores.front()}, {"rejected_score", scores.back()}});
      } else {
        add(example, {{"score", scores.front()}, {"label", batches[number].row_values[row]}});
      }
    }
  }
}

void Predictions::add(Index example, const nlohmann::ordered_json& fields) {
  const Index record = data_.record_of(example);
  add_skipped_before(record);
  nlohmann::ordered_json line{{"record", record + 1}, {"origin", data_.origin(example)}};
  line.update(fields);
  const ExampleFacts facts = data_.facts(example);
  line["cut"] = facts.was_cut || facts.prompt_was_cut;
  add_line(line);
  next_record_ = record + 1;
}

// Between held-out records lie those that the run trains on.
void Predictions::add_skipped_before(Index record) {
  while (!data_.is_held_out() && next_record_ < record)
    add_line({{"record", ++next_record_}, {"skipped", true}});
}

// A path may hold bytes that JSON cannot.
void Predictions::add_line(const nlohmann::ordered_json& line) {
  lines_ += line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + "\n";
}

std::string Predictions::take_lines() {
  add_skipped_before(data_.records());
  return std::move(lines_);
}

}  // namespace lockstep
