#pragma once

#include "parallel/engine/answer_places.hpp"

namespace lockstep {

/// Answers prompts with a key-value cache. A draw is keyed by its request, answer and position, so
/// every layout gives the same tokens and log-probabilities.
class Sampler {
 public:
  Sampler(const Communicator& world, Engine& engine, const Model& model,
          GenerationSettings settings)
      : world_(world), engine_(engine), model_(model), settings_(std::move(settings)) {}

  /// Gets all answers as far as this rank has made them, and must not communicate. Rank 0 makes the
  /// first.
  using Watch = std::function<void(std::span<const SampledAnswer>)>;

  /// Collective, with the same result on all ranks: each request's answers, in order.
  /// `between_passes` may communicate.
  std::vector<SampledAnswer> sample(
      std::span<const SampleRequest> requests, const std::function<void()>& between_passes = [] {},
      const Watch& after_pass = {}) const;

 private:
  /// The numbers of this rank's answers. Each pool ends before the next begins.
  std::vector<AnswerPool> own_pools(Index answers) const;
  void run(AnswerPlaces& places, const std::function<void()>& between_passes,
           const std::function<void()>& after_pass) const;
  void share(std::vector<SampledAnswer>& answers) const;

  const Communicator& world_;
  Engine& engine_;
  const Model& model_;
  GenerationSettings settings_;
};

}  // namespace lockstep
