#pragma once

#include "tests/support/operands.hpp"

namespace lockstep::test {

/// An activation that clamps has no gradient beyond its limit. So rounding adds or removes the
/// whole gradient of an input that lies near it, and a few such inputs outweigh every other error.
/// These kernels keep each input of such a backward pass on the side where an earlier run had it.
class SameSides {
 public:
  static Kernels recording() {
    recorded_.clear();
    calls_ = inputs_ = moved_ = 0;
    return with<record>();
  }
  static Kernels replaying() { return with<replay>(); }

  static double moved_share() { return static_cast<double>(moved_) / static_cast<double>(inputs_); }

 private:
  static void record(Activation /*function*/, std::vector<float>& values) {
    recorded_.push_back(values);
  }

  static void replay(Activation function, std::vector<float>& values) {
    const std::vector<float>& earlier = recorded_.at(calls_++);
    for (std::size_t i = 0; i < values.size(); ++i, ++inputs_) {
      if ((std::abs(values[i]) > function.limit) == (std::abs(earlier.at(i)) > function.limit))
        continue;
      values[i] = earlier[i];
      ++moved_;
    }
  }

  template <auto visit>
  static Kernels with() {
    Kernels kernels = tuned_kernels();
    kernels.activate_backward = [](const ExecSpace& on, Activation function, Matrix input,
                                   Matrix out, Matrix dy, Matrix dx) {
      Operands make;
      const Matrix copy = make.scratch(input.rows, input.columns);
      tuned_kernels().convert(on, input, copy);
      std::vector<float> values = downloaded(copy.floats(), copy.rows * copy.columns);
      visit(function, values);
      upload(on, values, copy.floats());
      tuned_kernels().activate_backward(on, function, copy, out, dy, dx);
      fence(on);
    };
    return kernels;
  }

  static inline std::vector<std::vector<float>> recorded_;
  static inline std::size_t calls_ = 0, inputs_ = 0, moved_ = 0;
};

}  // namespace lockstep::test
