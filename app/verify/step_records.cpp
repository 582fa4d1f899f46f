#include "app/verify/step_records.hpp"

#include <fmt/core.h>

#include <sstream>

#include "app/job/divergence.hpp"
#include "app/terminal/progress_bar.hpp"

namespace lockstep {
namespace {

bool have_same_bits(double one, double other) {
  return bits_as<std::uint64_t>(one) == bits_as<std::uint64_t>(other) ||
         (std::isnan(one) && std::isnan(other));
}

/// One field of each of a step's lines of samples.
std::vector<Json> of_each_sample(const std::string& samples, const char* field) {
  std::vector<Json> values;
  std::istringstream lines(samples);
  for (std::string line; std::getline(lines, line);)
    values.push_back(field_of(Json::parse(line, nullptr, false), field));
  return values;
}

std::vector<MicroBatch> without_tokens(const std::vector<MicroBatch>& batches) {
  std::vector<MicroBatch> slim(batches.size());
  for (std::size_t i = 0; i < batches.size(); ++i) slim[i].examples = batches[i].examples;
  return slim;
}

}  // namespace

StepRecords take_steps(Job& job, const std::optional<Communicator>& participants,
                       const Progress& origin, Index count) {
  const auto on_participants =
      std::bind_front(&Communicator::on_participants, job.world(), participants.has_value());
  StepRecords records;
  const auto take_digests = [&] {
    if (records.empty()) return;
    Engine& engine = job.engine();
    StepRecord& last = records.back();
    last.digest = engine.digest();
    const auto hashes = participants.value().make_together([&] { return engine.master_hashes(); });
    last.tensor_hashes.assign(hashes.begin(), hashes.end());
    engine.shard_group().sum(last.tensor_hashes);
  };

  ProgressBar bar("verifying", count);
  std::optional<Stepper> stepper;
  on_participants(
      [&] { stepper.emplace(participants.value(), job.inputs(), job.engine(), origin); });
  // The ranks meet where that cannot disturb an update, so no wait is longer than a step.
  const auto meet = [&] { on_participants([] {}); };
  const auto take_all = [&] {
    Index taken = 1;
    try {
      for (; taken <= count; ++taken) {
        TakenStep step = stepper.value().take_step(take_digests, meet);
        step.batches = job.leads() ? without_tokens(step.batches) : std::vector<MicroBatch>();
        records.push_back({std::move(step), origin.step + taken});
        if (taken == count || !job.engine().updates_in_background()) take_digests();
        bar.advance(1);
      }
    } catch (const Divergence& divergence) {
      records.push_back({{}, origin.step + taken, 0, {}, divergence.what()});
      while (++taken <= count) meet();
    }
  };
  if (participants) {
    on_participants(take_all);
  } else {
    for (Index meeting = 0; meeting <= count; ++meeting) meet();
  }
  return records;
}

bool differ_only_in_rewards(const std::string& samples, const std::string& others) {
  return of_each_sample(samples, "answer_ids") == of_each_sample(others, "answer_ids") &&
         of_each_sample(samples, "reward") != of_each_sample(others, "reward");
}

std::optional<std::string> first_difference(const StepRecord& given, const StepRecord& plain,
                                            const Inputs& inputs) {
  if (given.divergence != plain.divergence) {
    const auto shown = [](const std::string& what) {
      return what.empty() ? "all is finite" : what;
    };
    return fmt::format("on the given layout {}; on the plain one {}", shown(given.divergence),
                       shown(plain.divergence));
  }
  if (differ_only_in_rewards(given.samples, plain.samples)) return about_other_rewards;
  if (given.samples != plain.samples) return "the sampled answers differ";
  for (Index number = 0; number < std::ssize(plain.summed_losses); ++number) {
    const double found = given.summed_losses.at(number);
    if (have_same_bits(found, plain.summed_losses[number])) continue;
    const std::string batch = describe_micro_batch(inputs.data, plain.batches, number);
    if (found == 0) return batch + " was dropped: it added nothing to the loss";
    return fmt::format("the summed loss of {} is {}, and {} on the plain layout", batch, found,
                       plain.summed_losses[number]);
  }
  if (!have_same_bits(given.gradient_norm, plain.gradient_norm)) {
    return fmt::format(
        "every loss agrees, but the gradient norm is {}, and {} on the plain layout, so a gradient "
        "was lost or changed on its way",
        given.gradient_norm, plain.gradient_norm);
  }
  if (given.digest == plain.digest && given.tensor_hashes == plain.tensor_hashes) return {};
  return "losses and gradient norm agree, but the weights after the update do not";
}

std::vector<std::string> differing_tensors(const StepRecord& given, const StepRecord& plain,
                                           const Model& model) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(given.tensor_hashes.size(), plain.tensor_hashes.size());
       ++i) {
    if (given.tensor_hashes[i] != plain.tensor_hashes[i]) names.push_back(model.tensors[i].name);
  }
  return names;
}

}  // namespace lockstep
