#pragma once

#include <vector>

#include "model/model.hpp"

namespace lockstep {

/// Activations are kept by stage. A stage is a unit, with the slices of experts after it that work
/// in place on its output.
class Stages {
 public:
  explicit Stages(const Model& model) {
    for (int unit = 0; unit < model.unit_count(); ++unit) {
      const bool is_head = unit + 1 == model.unit_count();
      const Index planes = is_head ? 1 : model.layers[unit]->output_planes();
      if (planes > 0) {
        first_units_.push_back(unit);
        planes_.push_back(planes);
      }
      by_unit_.push_back(count() - 1);
    }
  }

  int count() const { return static_cast<int>(first_units_.size()); }
  int of(int unit) const { return by_unit_[unit]; }
  int first_unit(int stage) const { return first_units_[stage]; }
  bool starts_at(int unit) const { return first_unit(of(unit)) == unit; }
  /// The first starts from tokens, and has none.
  Index input_planes(int stage) const { return planes_[stage]; }

 private:
  std::vector<int> by_unit_;
  std::vector<int> first_units_;
  std::vector<Index> planes_{0};
};

}  // namespace lockstep
