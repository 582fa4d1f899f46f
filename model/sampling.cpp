#include "model/sampling.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "model/kernels/softmax.hpp"

namespace lockstep {
namespace {

struct Candidate {
  Token token;
  double probability;
};

double sum_of(std::span<const Candidate> candidates) {
  double sum = 0;
  for (const Candidate& candidate : candidates) sum += candidate.probability;
  return sum;
}

/// Tokens that tie with the last of them stay too.
std::vector<Candidate> most_likely(const Softmax& next, Index count) {
  const std::span<const float> logits = next.logits();
  float lowest = -INFINITY;
  if (count > 0 && count < std::ssize(logits)) {
    std::vector<float> top(count);
    std::ranges::partial_sort_copy(logits, top, std::greater());
    lowest = top.back();
  }
  std::vector<Candidate> kept;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= lowest && next.probability(token) > 0)
      kept.push_back({token, next.probability(token)});
  }
  return kept;
}

void keep_nucleus(std::vector<Candidate>& kept, double share) {
  const double whole = sum_of(kept);
  // Those below this have too little between them to be needed, which spares most of the sorting.
  const double least = (1 - share) * whole / static_cast<double>(2 * kept.size());
  std::erase_if(kept, [&](const Candidate& each) { return each.probability < least; });
  std::ranges::stable_sort(kept, std::greater(), &Candidate::probability);
  std::size_t count = 0;
  for (double sum = 0; count < kept.size() && sum < share * whole; ++count)
    sum += kept[count].probability;
  kept.resize(count);
}

/// The place at which the running sum passes `rest`, which loses what comes before. If rounding
/// leaves some over, it is the last place that has any weight.
Index place_in(std::span<const float> weights, double& rest) {
  Index last = 0;
  for (Index place = 0; place < std::ssize(weights); ++place) {
    if (rest < weights[place]) return place;
    if (weights[place] > 0) last = place;
    rest -= weights[place];
  }
  rest = INFINITY;
  return last;
}

}  // namespace

void Softmax::take(std::span<const float> logits, double temperature) {
  logits_ = logits;
  // A factor must be finite even where the temperature is almost 0.
  factor_ = temperature > 0 ? static_cast<float>(std::min(1 / temperature, 1e30)) : 1;
  weights_.resize(logits.size());
  run_sums_.resize(ceil_div(std::ssize(logits), softmax_run));
  highest_ = softmax_weights(logits.data(), std::ssize(logits), factor_, weights_.data(),
                             run_sums_.data());
  sum_ = std::accumulate(run_sums_.begin(), run_sums_.end(), 0.0);
}

float Softmax::log_probability(Token token) const {
  return -static_cast<float>(std::log(sum_) - (logits_[token] * factor_ - highest_));
}

Token Softmax::draw(double uniform) const {
  double rest = uniform * sum_;
  const Index first = place_in(run_sums_, rest) * softmax_run;
  const Index count = std::min(softmax_run, std::ssize(weights_) - first);
  return static_cast<Token>(first + place_in(std::span(weights_).subspan(first, count), rest));
}

Token Sampling::choose(const Softmax& next, double uniform) const {
  if (temperature == 0)
    return static_cast<Token>(std::ranges::max_element(next.logits()) - next.logits().begin());
  if (top_k == 0 && top_p >= 1) return next.draw(uniform);

  std::vector<Candidate> kept = most_likely(next, top_k);
  if (top_p < 1) keep_nucleus(kept, top_p);
  double rest = uniform * sum_of(kept);
  for (const Candidate& candidate : kept) {
    rest -= candidate.probability;
    if (rest < 0) return candidate.token;
  }
  return kept.back().token;
}

}  // namespace lockstep
