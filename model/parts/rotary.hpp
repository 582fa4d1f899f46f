#pragma once

#include <vector>

#include "model/config/config.hpp"

namespace lockstep {

/// The frequencies of rotary positions, with the scaling types of transformers.
class Rotary {
 public:
  /// Two of them may turn only the start of a head. Early Phi-3 models also say "su" or "yarn" for
  /// long rope.
  enum class Dialect { usual, partial, phi3 };

  Rotary(const Config& config, Index head_size, Index max_positions,
         Dialect dialect = Dialect::usual);
  /// For a family whose `rope_parameters` has a section for each type of layer. `rope_scaling` is
  /// for those with full attention alone.
  static Rotary of_layer_type(const Config& config, const std::string& type, double usual_base,
                              Index head_size, Index max_positions);
  /// With its own names for the settings, and an amplitude for each of the two lengths.
  static Rotary of_phi3_small(const Config& config, Index head_size, Index max_positions);

  /// One per pair of a head's elements. Dynamic and long rope follow the length of the row itself,
  /// so a row's result does not depend on its neighbours.
  std::vector<float> frequencies(Index row_length) const;

  /// The factor on cosines and sines.
  float amplitude(Index row_length) const {
    return static_cast<float>(
        row_length <= original_positions_ ? short_amplitude_.value_or(amplitude_) : amplitude_);
  }
  /// Whether a sequence that grows to this length changes to other angles for all of its tokens.
  bool restarts_at(Index row_length) const {
    return !long_frequencies_.empty() && row_length == original_positions_ + 1;
  }
  /// The elements of a head that turn.
  Index width() const { return width_; }

 private:
  Rotary(Index head_size, Index max_positions)
      : width_(head_size), original_positions_(max_positions) {}

  void read(const Config& config, const Config& scaling, Dialect dialect);
  void keep_proportion(const Config& scaling, double share);
  std::vector<float> unscaled(double base) const;
  void scale_like_llama3(const Config& scaling);
  void scale_like_yarn(const Config& scaling, double factor);
  void scale_like_longrope(const Config& scaling, double factor);

  Index width_;
  Index original_positions_;
  double base_ = 0;
  double amplitude_ = 1;
  std::optional<double> short_amplitude_;
  double dynamic_factor_ = 0;
  std::vector<float> frequencies_;
  std::vector<float> long_frequencies_;
};

}  // namespace lockstep
