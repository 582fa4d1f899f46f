#pragma once

#include <algorithm>
#include <deque>

#include "tests/support/operands.hpp"

namespace lockstep::test {

/// Rounding sends a few tokens to other experts, which changes those experts' gradients by a whole
/// token's share. These kernels note the logits of one run, and give them to the tokens of a second
/// run that would choose otherwise.
class SameRoutes {
 public:
  static Kernels recording() {
    noted_.clear();
    tokens_ = moved_ = 0;
    Kernels kernels = tuned_kernels();
    kernels.route = [](const ExecSpace& on, const Route& route, Matrix probabilities,
                       Matrix weights) {
      tuned_kernels().route(on, route, probabilities, weights);
      noted_.push_back({logits_of(route), choices_of(route)});
    };
    return kernels;
  }

  static Kernels replaying() {
    Kernels kernels = tuned_kernels();
    kernels.route = [](const ExecSpace& on, const Route& route, Matrix probabilities,
                       Matrix weights) {
      tuned_kernels().route(on, route, probabilities, weights);
      const Noted& noted = noted_.front();
      const std::vector<std::int32_t> choices = choices_of(route);
      std::vector<float> logits = logits_of(route);
      const Index experts = route.logits.columns;
      for (Index token = 0; token < route.logits.rows; ++token, ++tokens_) {
        const auto own = choices.begin() + token * route.chosen;
        if (std::is_permutation(own, own + route.chosen, &noted.choices[token * route.chosen]))
          continue;
        std::copy_n(&noted.logits[token * experts], experts, &logits[token * experts]);
        ++moved_;
      }
      upload(on, logits, route.logits.floats());
      tuned_kernels().route(on, route, probabilities, weights);
      noted_.pop_front();
    };
    return kernels;
  }

  static double moved_share() { return static_cast<double>(moved_) / static_cast<double>(tokens_); }

 private:
  struct Noted {
    std::vector<float> logits;
    std::vector<std::int32_t> choices;
  };

  static std::vector<float> logits_of(const Route& route) {
    return downloaded(route.logits.floats(), route.logits.rows * route.logits.columns);
  }
  static std::vector<std::int32_t> choices_of(const Route& route) {
    return downloaded(route.choices, route.logits.rows * route.chosen);
  }

  static inline std::deque<Noted> noted_;
  static inline Index tokens_ = 0, moved_ = 0;
};

}  // namespace lockstep::test
