#include "app/verify/trail.hpp"

#include <fmt/core.h>

#include "app/progress_bar.hpp"
#include "app/watch/divergence.hpp"

namespace lockstep {
namespace {

bool have_same_bits(double one, double other) {
  return bits_as<std::uint64_t>(one) == bits_as<std::uint64_t>(other) ||
         (std::isnan(one) && std::isnan(other));
}

std::vector<MicroBatch> without_tokens(const std::vector<MicroBatch>& batches) {
  std::vector<MicroBatch> slim(batches.size());
  for (std::size_t i = 0; i < batches.size(); ++i) slim[i].examples = batches[i].examples;
  return slim;
}

}  // namespace

Trail take_steps(Job& job, const std::optional<Communicator>& crew, const Progress& origin,
                 Index count) {
  const auto with_crew = std::bind_front(&Communicator::with_crew, job.world(), crew.has_value());
  Trail trail;
  const auto take_digests = [&] {
    if (trail.empty()) return;
    Engine& engine = job.engine();
    Footstep& last = trail.back();
    last.digest = engine.digest();
    const auto hashes = crew.value().make_together([&] { return engine.master_hashes(); });
    last.tensor_hashes.assign(hashes.begin(), hashes.end());
    engine.shard_group().sum(last.tensor_hashes);
  };

  ProgressBar bar("verifying", count);
  std::optional<Stepper> stepper;
  with_crew([&] { stepper.emplace(crew.value(), job.inputs(), job.engine(), origin); });
  // The ranks meet where that cannot disturb an update, so no wait is longer than a step.
  const auto meet = [&] { with_crew([] {}); };
  const auto take_all = [&] {
    Index taken = 1;
    try {
      for (; taken <= count; ++taken) {
        TakenStep step = stepper.value().take_step(take_digests, meet);
        step.batches = job.leads() ? without_tokens(step.batches) : std::vector<MicroBatch>();
        trail.push_back({std::move(step), origin.step + taken});
        if (taken == count || !job.engine().updates_in_background()) take_digests();
        bar.advance(1);
      }
    } catch (const Divergence& divergence) {
      trail.push_back({{}, origin.step + taken, 0, {}, divergence.what()});
      while (++taken <= count) meet();
    }
  };
  if (crew) {
    with_crew(take_all);
  } else {
    for (Index meeting = 0; meeting <= count; ++meeting) meet();
  }
  return trail;
}

std::optional<std::string> first_difference(const Footstep& given, const Footstep& plain,
                                            const Inputs& inputs) {
  if (given.divergence != plain.divergence) {
    const auto shown = [](const std::string& what) {
      return what.empty() ? "all is finite" : what;
    };
    return fmt::format("on the given layout {}; on the plain one {}", shown(given.divergence),
                       shown(plain.divergence));
  }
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

std::vector<std::string> differing_tensors(const Footstep& given, const Footstep& plain,
                                           const Model& model) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < std::min(given.tensor_hashes.size(), plain.tensor_hashes.size());
       ++i) {
    if (given.tensor_hashes[i] != plain.tensor_hashes[i]) names.push_back(model.tensors[i].name);
  }
  return names;
}

}  // namespace lockstep
