#include "model/sampling.hpp"

#include <algorithm>
#include <functional>

namespace lockstep {
namespace {

void normalise(std::vector<Candidate>& candidates) {
  double sum = 0;
  for (const Candidate& candidate : candidates) sum += candidate.probability;
  for (Candidate& candidate : candidates) candidate.probability /= sum;
}

}  // namespace

std::vector<Candidate> Sampling::candidates(std::span<const float> logits) const {
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return {{static_cast<Token>(best - logits.begin()), 1}};

  // Tokens that tie with the last of the top k stay too.
  float lowest = -INFINITY;
  if (top_k > 0 && top_k < std::ssize(logits)) {
    std::vector<float> sorted(logits.begin(), logits.end());
    std::nth_element(sorted.begin(), sorted.begin() + top_k - 1, sorted.end(), std::greater());
    lowest = sorted[top_k - 1];
  }
  std::vector<Candidate> kept;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] < lowest) continue;
    const double weight = std::exp((double{logits[token]} - *best) / temperature);
    if (weight > 0) kept.push_back({token, weight});
  }
  normalise(kept);
  if (top_p >= 1) return kept;

  std::ranges::stable_sort(kept, std::greater(), &Candidate::probability);
  std::size_t count = 0;
  for (double sum = 0; count < kept.size() && sum < top_p; ++count) sum += kept[count].probability;
  kept.resize(count);
  normalise(kept);
  return kept;
}

Token Sampling::choose(std::span<const float> logits, double uniform) const {
  const std::vector<Candidate> all = candidates(logits);
  for (const Candidate& candidate : all) {
    uniform -= candidate.probability;
    if (uniform < 0) return candidate.token;
  }
  return all.back().token;
}

}  // namespace lockstep
