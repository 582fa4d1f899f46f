#pragma once

#include <vector>

#include "model/config.hpp"

namespace lockstep {

/// The frequencies of rotary positions, with the scaling types of transformers.
class Rotary {
 public:
  Rotary(const Config& config, Index head_size, Index max_positions);

  /// One per pair of a head's elements. Dynamic and long rope follow the length of the row itself,
  /// so a row's result does not depend on its neighbours.
  std::vector<float> frequencies(Index row_length) const;

  /// The factor on cosines and sines.
  float amplitude() const { return static_cast<float>(amplitude_); }
  Index head_size() const { return head_size_; }

 private:
  std::vector<float> unscaled(double base) const;
  void scale_like_llama3(const Config& scaling);
  void scale_like_yarn(const Config& scaling, double factor);
  void scale_like_longrope(const Config& scaling, double factor);

  Index head_size_;
  Index original_positions_;
  double base_ = 0;
  double amplitude_ = 1;
  double dynamic_factor_ = 0;
  std::vector<float> frequencies_;
  std::vector<float> long_frequencies_;
};

}  // namespace lockstep
