#include "parallel/engine/sampler.hpp"

#include <bit>
#include <chrono>
#include <memory>
#include <numeric>

namespace lockstep {

std::vector<AnswerPool> Sampler::own_pools(Index answers) const {
  const Index rank = world_.rank();
  const Index ranks = world_.size();
  if (!settings_.has_fixed_passes)
    return {{ceil_div(answers * rank, ranks), ceil_div(answers * (rank + 1), ranks)}};
  std::vector<AnswerPool> pools;
  const Index size = settings_.pool();
  for (Index first = rank * size; first < answers; first += ranks * size)
    pools.push_back({first, std::min(first + size, answers)});
  return pools;
}

void Sampler::run(AnswerPlaces& places, const std::function<void()>& between_passes,
                  const std::function<void()>& after_pass) const {
  // Ranks that need not wait for each other still meet this often, to hear of stops and faults.
  constexpr std::chrono::milliseconds longest_apart(250);
  const auto end = [](Engine* engine) { engine->end_generating(); };
  const bool is_local = engine_.begin_generating();
  const std::unique_ptr<Engine, decltype(end)> generating(&engine_, end);
  do {
    const auto deadline = std::chrono::steady_clock::now() + longest_apart;
    do {
      places.make_pass();
      after_pass();
    } while (is_local && places.goes_on() && std::chrono::steady_clock::now() < deadline);
    engine_.meet();
    world_.together([&] { places.require_finite_logits(); });
    between_passes();
  } while (world_.any(places.goes_on()));
}

// Each number comes from one rank and is zero elsewhere, so sums of bit patterns are exact.
void Sampler::share(std::vector<SampledAnswer>& answers) const {
  std::vector<std::int64_t> lengths;
  lengths.reserve(answers.size());
  for (const SampledAnswer& answer : answers) lengths.push_back(std::ssize(answer.tokens));
  world_.sum(lengths);

  struct Drawn {
    Token token;
    std::int32_t ends;
    float log_probability, drawn_log_probability;
  };
  using Words = std::array<std::int64_t, 2>;
  std::vector<std::int64_t> words(2 * std::reduce(lengths.begin(), lengths.end()));
  auto next = words.begin();
  for (std::size_t number = 0; number < answers.size(); next += 2 * lengths[number++]) {
    const SampledAnswer& answer = answers[number];
    for (Index i = 0; i < std::ssize(answer.tokens); ++i) {
      const Drawn drawn{answer.tokens[i], answer.is_complete ? 1 : 0, answer.log_probabilities[i],
                        answer.drawn_log_probabilities[i]};
      std::ranges::copy(std::bit_cast<Words>(drawn), next + 2 * i);
    }
  }
  world_.sum(words);
  next = words.begin();
  for (std::size_t number = 0; number < answers.size(); ++number) {
    SampledAnswer& answer = answers[number] = {};
    for (Index i = 0; i < lengths[number]; ++i, next += 2) {
      const auto drawn = std::bit_cast<Drawn>(Words{next[0], next[1]});
      answer.add(drawn.token, drawn.log_probability, drawn.drawn_log_probability);
      answer.is_complete = drawn.ends != 0;
    }
  }
}

std::vector<SampledAnswer> Sampler::sample(std::span<const SampleRequest> requests,
                                           const std::function<void()>& between_passes,
                                           const Watch& after_pass) const {
  Index count = 0;
  for (const SampleRequest& request : requests) count += request.answers;
  std::vector<SampledAnswer> answers(count);
  if (count == 0) return answers;
  AnswerPlaces places(engine_, model_, settings_, requests, own_pools(count), answers);
  run(places, between_passes, [&] {
    if (after_pass) after_pass(answers);
  });
  share(answers);
  return answers;
}

}  // namespace lockstep
